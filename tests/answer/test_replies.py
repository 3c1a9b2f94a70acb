"""A failed answer never looks like a good one, and only the named server hears of the question."""

import json

import pytest
from pydantic import BaseModel

from colpali_rag import AnswerError, InputError, Usage, ask
from colpali_rag.answer.replies import Reply
from tests.support import INPUTS
from tests.support.llm import ANSWER, RecordingLlm, chunk, events, status

REPLIES = INPUTS.parent / "replies"


@pytest.fixture
def asking(library, llm):
    def call(question="12", **options):
        return ask(library, question, **{"base_url": llm.url, "model": "vlm", "k": 1, "max_retries": 0, **options})

    return call


def stream(text):
    return lambda handler: handler.reply(200, "text/event-stream", text)


def recorded(name):
    return stream((REPLIES / f"{name}.sse").read_text())


def counted(prompt_tokens, **more):
    usage = {"choices": [], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 2}, **more}
    return events(chunk({"content": "Yes."}, "stop"), json.dumps(usage), "[DONE]")


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (recorded("error-line"), "too long for this slot"),
        (recorded("empty"), "empty answer"),
        (recorded("reasoning-only"), "only reasoned"),
        (stream('event: error\r\ndata: {"message": "overloaded"}\r\n\r\n'), "overloaded"),
        (stream('event: error\ndata: {\ndata: "message": "overloaded"}\n\n'), "overloaded"),
        (stream("event: error\ndata: overloaded"), "failed while answering: overloaded"),
        (stream(f"data: {{\n\ndata: {chunk({'content': 'Yes.'}, 'stop')}\n\n"), "OpenAI-compatible"),
        (events(chunk({"content": " \n"}, "stop")), "empty answer"),
        (events(chunk({"refusal": "I will not."}, "stop")), "I will not"),
        (events(chunk({"content": "Half"}, "abort")), "abort"),
        (status(200, '{"choices": []}'), "empty answer"),
    ],
)
def test_a_failure_is_an_error(asking, llm, reply, message):
    llm.script = [reply]
    with pytest.raises(AnswerError, match=message):
        asking()


@pytest.mark.parametrize("name", ["answer", "list-content", "blank-data"])
def test_an_answer_in_an_unusual_form(asking, llm, name):
    llm.script = [recorded(name)]
    answer = asking()
    assert (answer.text, answer.finish_reason, answer.usage, answer.warnings) == ("At seven.", "stop", None, [])


FIRST = chunk({"content": "At "})
LAST = chunk({"content": "seven."}, "stop")
SPLIT = "".join(f"data: {line}\n" for line in json.dumps(json.loads(FIRST), indent=1).splitlines())
FRAMINGS = {
    "data over several lines": f"{SPLIT}\ndata: {LAST}\n\n",
    "the same with CRLF and a comment": f"{SPLIT}\ndata: {LAST}\n\n".replace("\n", "\n: ping\n", 1).replace(
        "\n", "\r\n"
    ),
    "CR alone": f"{SPLIT}\ndata: {LAST}\n\n".replace("\n", "\r"),
    "a byte order mark": f"\ufeffdata: {FIRST}\n\ndata: {LAST}\n\n",
    "no blank lines": f"data: {FIRST}\ndata:{LAST}\ndata: [DONE]\ndata: noise",
    "no last line break": f"data: {FIRST}\n\ndata: {LAST}",
}


@pytest.mark.parametrize("name", FRAMINGS)
def test_each_framing_is_read_wherever_the_packets_end(name):
    data = FRAMINGS[name].encode()
    for size in (1, len(data)):
        packets = (data[at : at + size] for at in range(0, len(data), size))
        assert list(Reply("server").read("text/event-stream", packets)) == ["At ", "seven."]


@pytest.mark.parametrize("timeout", [None, float("inf")])
def test_there_may_be_no_timeout(asking, timeout):
    assert asking(timeout=timeout).text == ANSWER


def test_a_cut_answer_says_so(asking, llm, caplog):
    llm.script = [recorded("content-filter"), events(chunk({"content": "The"}, "length"))]
    for reason, words in (("content_filter", "content filter"), ("length", "token limit")):
        answer = asking()
        assert answer.finish_reason == reason and words in answer.warnings[0] and words in caplog.text


def test_a_server_that_wants_other_fields_gets_them(asking, llm):
    llm.script = [status(400, (REPLIES / "token-limit-400.json").read_text()), status(422, "no stream_options")]
    assert asking(max_tokens=9).text == ANSWER
    assert llm.requests[-1].keys() == {"model", "messages", "stream", "max_completion_tokens"}
    assert llm.requests[-1]["max_completion_tokens"] == 9


@pytest.mark.parametrize("tail", ["/v1", "/v1/chat/completions"])
def test_a_query_string_is_kept(asking, llm, tail):
    asking(base_url=llm.url.replace("/v1", tail) + "?api-version=2024-10-21&a=b%2Fc")
    assert llm.paths == ["/v1/chat/completions?api-version=2024-10-21&a=b%2Fc"]


@pytest.mark.parametrize("scheme", ["http", "socks5h"])
def test_nothing_comes_from_the_environment_or_goes_to_its_proxy(asking, llm, monkeypatch, scheme):
    other = RecordingLlm()
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"):
        monkeypatch.setenv(name, other.url.replace("http", scheme).removesuffix("/v1"))
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: private")
    monkeypatch.setenv("OPENAI_BASE_URL", other.url)
    llm.script = [ANSWER, status(307, Location=f"{other.url}/chat/completions")]
    try:
        assert asking().text == ANSWER
        with pytest.raises(AnswerError, match="307"):
            asking()
    finally:
        other.close()
    assert not other.requests and "private" not in str(llm.headers[0]) and "authorization" not in llm.headers[0]


def test_credentials_in_the_url_are_sent(asking, llm):
    asking(base_url=llm.url.replace("://", "://me:pw@"))
    assert llm.headers[0]["authorization"] == "Basic bWU6cHc="


@pytest.mark.parametrize(
    ("reply", "warned"),
    [
        (counted(2350, system_fingerprint="fp_ollama"), True),
        (counted(4096), True),
        (counted(40), True),
        (counted(2350), False),
        (counted(900, system_fingerprint="fp_ollama"), False),
        (counted(6900, system_fingerprint="fp_ollama"), False),
    ],
)
def test_a_prompt_that_lost_its_start_is_noticed(asking, llm, mocker, reply, warned):
    mocker.patch("colpali_rag.answer.truncation._PIXELS_A_TOKEN", 20)  # As if these small pages were full size.
    llm.script = [reply]
    answer = asking(k=3)
    assert isinstance(answer.usage, Usage) and ("OLLAMA_CONTEXT_LENGTH" in str(answer.warnings)) == warned


def test_instructions_history_and_extra_fields_reach_the_server(asking, llm):
    history = [
        ("Which is sheet 20?", "The third."),
        {"role": "user", "content": "Now tell me about sheet 140, please"},
        ("assistant", "Yes."),
    ]
    answer = asking("And that?", instructions="Be brief.", history=history, extra_body={"temperature": 0})
    request = llm.requests[-1]
    assert [message["role"] for message in request["messages"]] == ["user", "assistant"] * 2 + ["user"]
    assert request["messages"][-1]["content"][0]["text"] == "Be brief." and request["temperature"] == 0
    assert answer.pages[0].text == "sheet w140"
    assert asking("Now to something else: which is sheet 28?", history=history).pages[0].text == "sheet w28"


@pytest.mark.parametrize(
    "option",
    [
        {"history": "hello"},
        {"history": [{"role": "tool", "content": "x"}]},
        {"extra_body": {"stream": False}},
        {"extra_body": {"seed": object()}},
        {"schema": int},
        {"neighbours": -1},
        {"timeout": "10"},
        {"timeout": 0},
        {"timeout": float("nan")},
        {"max_retries": None},
        {"min_score": 0.5, "mode": "text"},
    ],
)
def test_a_bad_option_is_refused_before_anything_is_sent(asking, llm, option):
    with pytest.raises(InputError, match=next(iter(option))):
        asking(**option)
    assert not llm.requests


def test_neighbours_are_in_reading_order_and_obey_the_filter(asking, llm):
    answer = asking(neighbours=1)
    assert [page.number for page in answer.pages] == [1, 2, 3]
    llm.assert_saw(answer.pages)
    assert [page.number for page in asking(neighbours=5, where={"page_number": {"$ne": 3}}).pages] == [1, 2, 4]


def test_nothing_relevant_can_be_the_answer(asking, llm):
    assert len(asking(k=3, min_score=0.9).pages) == 1
    answer = asking("999", min_score=0.9)
    assert not answer.hits and "Nothing" in answer.text and len(llm.requests) == 1


class Sheet(BaseModel):
    note: str
    numbers: list[int]


def test_a_schema_is_sent_and_the_answer_held_to_it(asking, llm):
    llm.script = ['```json\n{"note": "It is w12 [1].", "numbers": [7, 8]}\n```', '{"note": 1}']
    answer = asking(schema=Sheet)
    assert answer.parsed == Sheet(note="It is w12 [1].", numbers=[7, 8])
    assert [(citation.number, citation.status) for citation in answer.citations] == [(1, "found")]
    assert llm.requests[0]["response_format"]["json_schema"]["schema"] == Sheet.model_json_schema()
    with pytest.raises(AnswerError, match="does not fit the schema"):
        asking(schema=Sheet)


NOT_STRICT = status(400, '{"error": {"message": "response_format.json_schema.strict: Field required"}}')


def test_a_server_that_refuses_the_schema_gets_it_in_the_prompt_alone(asking, llm):
    llm.script = [NOT_STRICT, '{"note": "a", "numbers": []}']
    answer = asking(schema=Sheet)
    assert answer.parsed == Sheet(note="a", numbers=[]) and "did not enforce" in answer.warnings[0]
    assert "response_format" not in llm.requests[1] and '"numbers"' in llm.text()


def test_the_callers_own_response_format_is_never_dropped(asking, llm):
    llm.script = [NOT_STRICT]
    with pytest.raises(AnswerError, match="Field required"):
        asking(extra_body={"response_format": {"type": "json_object"}})
