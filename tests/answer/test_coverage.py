"""What the model is shown, and what it and the caller are told of that."""

import re

import pytest

from colpali_rag import Coverage, InputError, ask, build_prompt
from tests.support.colours import key_of, picture


@pytest.fixture
def asking(library, llm):
    return lambda question, **options: ask(library, question, base_url=llm.url, model="vlm", **options)


def ids(answer):
    return [f"{page.file_name} {page.number}" for page in answer.pages]


def test_a_sample_is_named_to_the_model_and_the_caller(asking, llm):
    llm.script = ["I saw only 1 of the 4 documents, and 99 is a guess."]
    answer = asking("12", k=1)
    assert answer.coverage == Coverage(1, 1, 4) and answer.unsupported == ["99"]
    assert "1 of 9 pages, from 1 of 4 documents" in llm.text()
    assert asking("132", where={"year": 2025}).coverage == Coverage(3, 1, 1) and "sample" not in llm.text()


def test_all_reads_every_page_in_order_with_no_search(asking, library, llm, mocker):
    search = mocker.spy(library, "search")
    answer = asking("Summarise.", k="all", where={"tags": "y", "page_number": {"$lt": 3}})
    assert ids(answer) == ["new.pdf 1", "new.pdf 2", "old.pdf 1", "old.pdf 2"] and not search.called
    llm.assert_saw(answer.pages)
    assert ids(asking("Summarise.", k="all", contains="SHEET w20")) == ["old.pdf 3"]


@pytest.mark.parametrize(("options", "cause"), [({}, "max_images"), ({"min_score": 0.1}, "no search")])
def test_all_refuses_what_it_cannot_honour(asking, llm, options, cause):
    with pytest.raises(InputError, match=cause):
        asking("Summarise.", k="all", **options)
    assert not llm.requests


def test_text_goes_beside_the_image(asking, llm):
    answer = asking("12", k=1, with_text=True)
    llm.assert_saw(answer.pages)
    assert "sheet w12" in llm.text()
    assert not any("sheet w12" in getattr(part, "text", "") for part in build_prompt("12", answer.pages))


def test_neighbours_are_in_reading_order_and_never_cost_a_hit_its_image(asking, llm):
    answer = asking("20", k=1, neighbours=1, max_images=1)
    assert ids(answer) == ["old.pdf 2", "old.pdf 3", "old.pdf 4"]
    assert re.findall(r"\[(\d)\] old.pdf, page (\d)", llm.text()) == [("1", "2"), ("2", "3"), ("3", "4")]
    llm.assert_saw(answer.pages[1:2])


def test_an_image_as_the_question_is_sent_as_an_image(asking, llm):
    assert ids(asking(picture(140), k=1)) == ["new.pdf 2"]
    assert [key_of(image) for _, image in llm.images()] == [140, 140] and "PIL" not in llm.text()


def test_a_long_question_is_cut_for_the_search_alone(asking, llm):
    question = f"{'Some pasted words. ' * 900} Where is w20"
    answer = asking(question, k=1, mode="text")
    assert ids(answer) == ["old.pdf 3"] and question in llm.text() and "too long" in answer.warnings[0]


@pytest.mark.slow
def test_a_question_past_the_real_models_tokens(sample, llm):
    answer = ask(sample, "Which vessel runs on hydrogen fuel? " * 100, base_url=llm.url, model="vlm", k=1)
    assert answer.pages[0].number == 3


@pytest.mark.parametrize("second", ["And the date?", "Could you also say how old it is by now?"])
def test_a_second_follow_up_keeps_the_subject(asking, second):
    history = [("Where can one find w4 written down?", "Here."), ("Please tell me all about w140 now", "Fine.")]
    answer = asking("And the cost?", k=1, mode="text", history=[*history, (second, "May.")])
    assert ids(answer) == ["new.pdf 2"]
