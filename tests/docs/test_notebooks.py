import copy
import runpy

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import MODEL, ROOT, SAMPLE
from tests.support.llm import ANSWER

# What the server replies, and the page that it must be shown last.
NOTEBOOKS = {
    "llamaindex": ([], 4),
    "langchain-agent": ([ANSWER, {"query": "vessel hydrogen fuel"}], 3),
    "rerank-a-text-pipeline": ([], 2),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    examples = tmp_path_factory.mktemp("examples")
    for path in (MODEL, SAMPLE):
        (examples / path.name).symlink_to(path)
    (examples / "notebooks").mkdir()
    return examples / "notebooks"


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_without_a_server_and_again_with_one(path, folder, llm, sample):
    notebook, (script, number) = nbformat.read(path, 4), NOTEBOOKS[path.stem]
    naming = nbformat.v4.new_code_cell(f"%env COLPALI_RAG_BASE_URL={llm.url}\n%env COLPALI_RAG_LLM=vlm")
    again = [nbformat.from_dict({**copy.deepcopy(cell), "id": f"{cell.id}-again"}) for cell in notebook.cells]
    first, llm.script = notebook.cells, list(script)
    notebook.cells = [*first, naming, *again]
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    assert "data:image/jpeg" in str(first) and "to get an answer" in str([cell.get("outputs") for cell in first])
    assert ANSWER in str(again)
    llm.assert_saw([sample.get(f"{SAMPLE}#page={number}")])


def test_the_demo_finds_the_right_pages(tiny, tmp_path, capsys):
    assert runpy.run_path(str(ROOT / "examples" / "demo.py"))["main"](tmp_path) == 0
    output = capsys.readouterr().out
    assert all(words in output for words in ("demo model", "page 4, a scan", "index path/to/pdfs", "serve --index"))
