import re
import runpy

import nbformat
import pytest
from nbclient import NotebookClient

from colpali_rag import PageIndex
from tests.docs.examples import matches
from tests.support import MODEL, RELEASE_CHECK, ROOT, SAMPLE
from tests.support.llm import ANSWER

pytestmark = pytest.mark.slow

PATHS = sorted(ROOT.glob("examples/notebooks/*.ipynb"))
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
def folder(tmp_path_factory, tiny, embed_once):
    examples = tmp_path_factory.mktemp("examples")
    for path in (MODEL, SAMPLE):
        (examples / path.name).symlink_to(path)
    (examples / "notebooks").mkdir()
    if not RELEASE_CHECK:  # The first notebook would otherwise embed the sample once more.
        with embed_once(), PageIndex(examples / "notebooks" / "notebook-index", model=tiny) as index:
            index.add(examples / SAMPLE.name)
    return examples / "notebooks"


def execute(path, folder, first_cell=""):
    """Returns what each code cell shows, and all of the cells as text."""
    notebook = nbformat.read(path, 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(first_cell))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    return outputs(notebook.cells[1:]), str(notebook.cells)


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_a_notebook_runs_with_a_server(path, folder, llm, sample):
    script, number = NOTEBOOKS[path.stem]
    llm.script = list(script)
    added = "1 unchanged" if (folder / "notebook-index").exists() else "1 added"
    printed, cells = execute(path, folder, f"%env COLPALI_RAG_BASE_URL={llm.url}\n%env COLPALI_RAG_LLM=vlm")
    assert "data:image/jpeg" in cells
    for shown, text in zip([added, *OUTPUTS[path.stem]], printed, strict=True):
        assert matches(shown, text), text[:500]
    llm.assert_saw([sample.get(f"{SAMPLE}#page={number}")])


@pytest.mark.long
@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_a_notebook_runs_without_a_server(path, folder):
    added = "1 unchanged\n" if (folder / "notebook-index").exists() else "1 added\n"
    printed, cells = execute(path, folder)
    assert "data:image/jpeg" in cells and printed[0] == added and f"{NO_SERVER}\n" in printed


def test_the_demo_finds_the_right_pages(embed_once, tmp_path, capsys):
    with embed_once():
        assert runpy.run_path(str(ROOT / "examples" / "demo.py"))["main"](tmp_path) == 0
    output = capsys.readouterr().out
    assert all(words in output for words in ("demo model", "page 4, a scan", "index path/to/pdfs", "serve --index"))
