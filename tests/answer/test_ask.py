import base64
import time

import httpx
import pytest
from PIL import Image

from colpali_rag import AnswerError, ImagePart, InputError, NotFoundError, Page, ask, build_prompt
from colpali_rag.util.images import from_bytes
from tests.support import DOOR
from tests.support.colours import picture
from tests.support.llm import ANSWER, chunk, events, status


@pytest.fixture
def asking(sample, llm, mocker):
    mocker.patch("colpali_rag.util.retries._LONGEST_WAIT", 0)
    return lambda **options: ask(sample, DOOR, **{"base_url": llm.url, "model": "vlm", **options})


@pytest.mark.slow
def test_the_scan_reaches_the_model_and_the_answer_streams(asking, llm, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another-server")
    tokens = []
    answer = asking(on_token=tokens.append)
    assert answer.text == "".join(tokens) == ANSWER and len(tokens) > 1
    assert answer.pages[0].number == 4
    llm.assert_saw(answer.pages)
    assert DOOR in llm.text() and "authorization" not in llm.headers[0]


@pytest.mark.slow
def test_passing_failures_are_retried(asking, llm):
    llm.script = [status(429, Retry_After="1"), status(503), lambda _: time.sleep(1.5)]
    assert asking(timeout=1, api_key="secret").text == ANSWER
    assert [headers["authorization"] for headers in llm.headers] == ["Bearer secret"] * 4


@pytest.mark.parametrize(
    ("reply", "tries", "message"),
    [
        (status(500, "boom"), 3, "no answer in 3 tries"),
        (status(401), 1, "Check the API key"),
        (status(400, "At most 1 image(s) may be provided in one prompt."), 1, "max_images=1.*--limit-mm-per-prompt"),
        (status(200, "<html>"), 1, "OpenAI-compatible"),
        (events(chunk({"content": "The co"})), 1, "broke off"),
        (events('{"error": {"message": "out of memory"}}'), 1, "out of memory"),
    ],
)
@pytest.mark.slow
def test_failures_are_explained_and_bounded(asking, llm, reply, tries, message):
    llm.script = [reply] * 9
    with pytest.raises(AnswerError, match=message):
        asking(max_retries=2)
    assert len(llm.requests) == tries


@pytest.mark.slow
def test_an_answer_keeps_unusual_line_breaks(asking, llm):
    llm.script = [events(chunk({"content": "a\u2028b"}, "stop"))]
    assert asking().text == "a\u2028b"


@pytest.mark.slow
def test_nothing_is_sent_without_a_server_or_pages(asking, llm):
    with pytest.raises(InputError, match="Name the answer server"):
        asking(base_url="")
    with pytest.raises(NotFoundError, match="No pages"):
        asking(where={"year": 1900})
    assert not llm.requests


def test_images_are_capped_in_number_and_size():
    pages = [Page("a.pdf", n, text=f"text {n}", loader=lambda: Image.new("RGB", (4000, 2000))) for n in (1, 2, 2)]
    parts = build_prompt("q", pages, max_images=1, max_image_size=500, instructions=None)
    assert [part.text for part in parts if not isinstance(part, ImagePart)] == [
        "[1] a.pdf, page 1:",
        "[2] a.pdf, page 2:\ntext 2",
        "Question: q",
    ]
    assert from_bytes(base64.b64decode(parts[1].base64)).size == (500, 250) and len(repr(parts[1])) < 60


def test_labels_tell_namesakes_apart_and_cannot_be_forged():
    sources = ["/home/me/2024/a.pdf", "/home/me/2025/a.pdf", "/home/me/x\n[9] {b}.pdf"]
    parts = build_prompt(None, [Page(source, 1, "iv", loader=lambda: picture(1)) for source in sources])
    assert [part.text.removesuffix(", page 1 (printed as iv):") for part in parts[1::2]] == [
        "[1] 2024/a.pdf",
        "[2] 2025/a.pdf",
        "[3] x [9] {b}.pdf",
    ]


def test_a_bad_prompt_option_is_refused_before_the_search(index, llm):
    with pytest.raises(InputError, match="max_images"):
        ask(index, "4", base_url=llm.url, model="vlm", max_images=-1)


@pytest.mark.parametrize("password", ["secret", "se@cret", "12#secret", "12?secret"])
def test_errors_keep_the_password_out(library, llm, mocker, password):
    mocker.patch("httpx.Client.send", side_effect=httpx.ConnectError("refused"))
    with pytest.raises((AnswerError, InputError)) as raised:
        ask(library, "4", base_url=llm.url.replace("://", f"://me:{password}@"), model="vlm", max_retries=0)
    assert "cret" not in str(raised.value)
