import re

import pytest

from colpali_rag import Answer, InputError, check_citations
from colpali_rag.service import ServiceConfig, create_app
from colpali_rag.service.rendering import answer_html
from colpali_rag.util.images import from_bytes
from tests.service.test_api import read_events
from tests.support.colours import key_of, pdf


def rendered(text):
    return answer_html(Answer(text, [], check_citations(text, ["one", "two"])))


def test_markdown_is_rendered_with_a_button_for_each_citation():
    html = rendered("\U0001f6a2 **42%**[1, 2] `a[1]`\n\n| a |\n|--:|\n| 7 [2] |\n\n[1]: notes")
    assert re.findall(r'data-citation="(\d)">\[(\d)\]', html) == [("0", "1"), ("1", "2"), ("2", "2"), ("3", "1")]
    assert "<strong>42%</strong><button" in html and "<code>a[1]</code>" in html and '<td class="right">' in html


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x onerror=alert(1)>",
        "![a](http://example.invalid/a.png) [b](http://example.invalid) <http://example.invalid>",
        "[a][b]\n\n[b]: http://example.invalid",
        '<button data-citation="0">',
        '~~~"x[1]\ncode',
    ],
)
def test_an_answer_brings_no_markup_of_its_own(text):
    assert set(re.findall(r"</?([^>]*)>", rendered(text))) <= {"p", "pre", "code"}


@pytest.mark.slow
def test_options_evidence_and_the_outcome(connect, index, llm):
    index.add(pdf(4, 12, 20, words="cost 7,412.80"), name="a.pdf")
    client = connect(base_url=llm.url, llm="vlm", extra_body={"temperature": 0})
    page = {"page_id": "a.pdf#page=2"}

    def search(**options):
        return [hit["page_number"] for hit in client.post("/search", json={"query": "12", **options}).json()["hits"]]

    def ask(**options):
        return read_events(client.post("/ask", json={"question": "12", "k": 1, **options}))

    assert search(min_score=0.9) == [2] and sorted(search(k=1, neighbours=1)) == [1, 2, 3]
    assert client.get("/documents/pages?source=a.pdf").json() == [1, 2, 3]
    assert "w12" in client.get("/pages", params=page).json()["text"]
    boxes = client.get("/pages/find", params={**page, "text": "7412.80"}).json()
    assert client.get("/pages/words", params=page).json()[-1] == {"text": "7,412.80", "box": pytest.approx(boxes[0])}
    region = {**page, "left": 0.25, "top": 0.25, "right": 0.75, "bottom": 0.75, "size": 300}
    crop = from_bytes(client.get("/pages/crop", params=region).content)
    assert (crop.width, key_of(crop)) == (300, 12)
    assert client.get("/pages/crop", params={**region, "right": 0}).status_code == 400

    llm.script = ["It cost 7,412.80 [2]. Or 412 [2]."]
    events = ask(instructions="Be brief.", history=[["a", "b"], {"role": "user", "content": "c"}], neighbours=1)
    done = events[-1][1]
    assert {name for name, _ in events} == {"pages", "token", "done"} and len(events[0][1]) == 3
    assert [(each["status"], each["boxes"]) for each in done["citations"]] == [("found", boxes), ("missing", [])]
    assert done["finish_reason"] == "stop" and 'data-citation="1"' in done["html"]
    assert llm.text().startswith("a\nb\nc\nBe brief.") and llm.requests[-1]["temperature"] == 0

    llm.script = ['{"cost": "<b>"}']
    done = ask(schema={"type": "object"})[-1][1]
    assert done["parsed"] == {"cost": "<b>"} and "<b>" not in done["html"]
    assert ask(question="999", min_score=0.99)[0] == ("pages", []) and len(llm.requests) == 2
    assert client.post("/ask", json={"question": "12", "extra_body": {"n": 100}}).status_code == 422
    for settings in ({"extra_body": {"n": 1}}, {"extra_body": {"model": "x"}, "base_url": llm.url, "llm": "vlm"}):
        with pytest.raises(InputError, match=r"extra.body"):
            create_app(index, ServiceConfig(**settings))
