import json
from pathlib import Path

import pytest

from colpali_rag import PageIndex
from colpali_rag.evaluation.questions import read_questions
from tests.support import SAMPLE
from tests.support.llm import status

pytestmark = pytest.mark.slow


@pytest.fixture
def options(sample_archive, tiny, in_folder):
    with PageIndex(**in_folder, model=tiny) as index:
        index.import_archive(sample_archive)
    return ["--index", in_folder["location"], "--collection", in_folder["collection"]]


@pytest.mark.parametrize("file", [None, "mine.csv"])
def test_questions_are_written_saved_and_scored(cli, options, llm, file):
    llm.script = ['Question: "Which vessel,\nif any, runs on hydrogen?"', status(400, "No."), "=What is the code?"]
    arguments = ["eval", *filter(None, [file]), "--generate", 3, "--base-url", llm.url, "--llm", "vlm", *options]
    assert cli(*arguments, "--json")["questions"] == 2
    assert "favour their own page's words" in cli.stderr
    assert [len(llm.images(at)) for at in range(3)] == [1, 1, 1]

    saved = Path(file or "questions.jsonl")
    first, _ = read_questions(saved)
    assert (first.question, first.file) == ("Which vessel, if any, runs on hydrogen?", str(SAMPLE))
    assert f"page {first.page}" in llm.text(0)
    assert saved.read_text().count("model-labelled") == 2
    assert "exists" in cli(*arguments, code=1)
    assert len(llm.requests) == 3


def test_it_needs_a_model_that_answers(cli, options, llm):
    assert "--base-url" in cli("eval", "--generate", 2, *options, code=1)
    llm.script = [status(404, json.dumps({"error": "none"}))] * 2
    assert "404" in cli("eval", "--generate", 2, "--base-url", llm.url, "--llm", "vlm", *options, code=1)
    assert not Path("questions.jsonl").exists()


def test_a_picture_is_a_query(cli, options, sample, embed_once):
    sample.get(f"{SAMPLE}#page=3").image().save("photo.png")
    assert cli("search", "--image", "photo.png", "-k", 1, *options, "--json")[0]["page_number"] == 3
    assert "either" in cli("search", *options, code=2)
