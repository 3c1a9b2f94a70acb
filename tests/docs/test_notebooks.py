import copy
import re
import runpy

import nbformat
import pytest
from nbclient import NotebookClient

from tests.docs.examples import matches
from tests.support import MODEL, ROOT, SAMPLE
from tests.support.llm import ANSWER

pytestmark = pytest.mark.slow

NO_SERVER = "Set COLPALI_RAG_BASE_URL and COLPALI_RAG_LLM to get an answer."
# What the server replies, and the page that it must be shown last.
NOTEBOOKS = {
    "llamaindex": ([], 4),
    "langchain-agent": ([ANSWER, {"query": "vessel hydrogen fuel"}], 3),
    "rerank-a-text-pipeline": ([], 2),
}
# What each code cell after the first shows, with a server.
OUTPUTS = {
    "llamaindex": [
        "[Hit(page=Page(source='SAMPLE', number=4,...",
        "<PIL.Image.Image image ...>",
        "PageNode(id_='SAMPLE#page=4'...",
        ANSWER,
    ],
    "langchain-agent": ["Page(source='SAMPLE', number=4,...", ANSWER, f"sample-report.pdf, page 3\n{ANSWER}"],
    "rerank-a-text-pipeline": ["[...Revenue by region...North...42...]", "PageNode(id_='SAMPLE#page=2'...", ANSWER],
}


def outputs(cells):
    """The text that each code cell shows, without logs."""
    found = []
    for cell in cells:
        if cell.cell_type == "code":
            kept = [each for each in cell.outputs if each.get("name") != "stderr"]
            text = "".join(each.get("text") or each.data["text/plain"] for each in kept)
            found.append(re.sub(r"/[^']*/sample-report.pdf", "SAMPLE", text))
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    examples = tmp_path_factory.mktemp("examples")
    for path in (MODEL, SAMPLE):
        (examples / path.name).symlink_to(path)
    (examples / "notebooks").mkdir()
    return examples / "notebooks"


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_without_a_server_and_again_with_one(path, folder, llm, sample):
    notebook = nbformat.read(path, 4)
    script, number = NOTEBOOKS[path.stem]
    is_new = not (folder / "notebook-index").exists()
    naming = nbformat.v4.new_code_cell(f"%env COLPALI_RAG_BASE_URL={llm.url}\n%env COLPALI_RAG_LLM=vlm")
    again = [nbformat.from_dict({**copy.deepcopy(cell), "id": f"{cell.id}-again"}) for cell in notebook.cells]
    first = notebook.cells
    llm.script = list(script)
    notebook.cells = [*first, naming, *again]
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    assert "data:image/jpeg" in str(first)
    assert outputs(first)[0] == ("1 added\n" if is_new else "1 unchanged\n")
    assert f"{NO_SERVER}\n" in outputs(first)
    for shown, printed in zip(["1 unchanged", *OUTPUTS[path.stem]], outputs(again), strict=True):
        assert matches(shown, printed), printed[:500]
    llm.assert_saw([sample.get(f"{SAMPLE}#page={number}")])


def test_the_demo_finds_the_right_pages(embed_once, tmp_path, capsys):
    with embed_once():
        assert runpy.run_path(str(ROOT / "examples" / "demo.py"))["main"](tmp_path) == 0
    output = capsys.readouterr().out
    assert all(words in output for words in ("demo model", "page 4, a scan", "index path/to/pdfs", "serve --index"))
