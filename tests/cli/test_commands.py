import subprocess
import sys

import pytest
from PIL import Image

from tests.support import DOOR, INPUTS, MODEL, SAMPLE
from tests.support.checkpoints import save_adapter
from tests.support.colours import write
from tests.support.llm import ANSWER


@pytest.fixture
def imported(cli, sample_archive):
    assert "1 added (5 new pages)" in cli("import", sample_archive)


@pytest.mark.slow
def test_search(cli, imported, tmp_path):
    assert cli("search", DOOR).splitlines()[2].split()[2:] == ["4", str(SAMPLE)]
    (hit,) = cli("search", DOOR, "-k", 1, "--json", "--save-images", "out", "--save-heatmaps", "out")
    assert (hit["page_number"], hit["year"]) == (4, 2025)
    assert Image.open(tmp_path / "out" / "1-sample-report-page-4.jpg").width == 1536
    assert len(list(tmp_path.glob("out/*heat*"))) == 1 + len(DOOR.split())
    assert "No pages found" in cli("search", "hydrogen", "--mode", "text", "--where", '{"year": 1}')


@pytest.mark.slow
def test_ask(cli, imported, llm, sample):
    output = cli("ask", DOOR, "--base-url", llm.url, "--llm", "vlm", "-k", 1)
    assert output == f"{ANSWER}\n\n[1] {SAMPLE}, page 4\n"
    assert f"[1] unchecked: {ANSWER}" in cli.stderr
    llm.assert_saw([sample.get(f"{SAMPLE}#page=4")])
    assert "--base-url" in cli("ask", DOOR, code=2)


@pytest.mark.slow
def test_index_sync_info_export_and_delete(cli, tmp_path, monkeypatch):
    save_adapter("qwen2_vl", tmp_path / "model")
    cli("download", "model", "offline")
    monkeypatch.setenv("COLPALI_RAG_MODEL", "offline")
    monkeypatch.setenv("COLPALI_RAG_INDEX", "elsewhere")
    name = write(tmp_path / "docs" / "[red]a\x1b[2J.pdf", 1, 2).name
    (tmp_path / "docs" / "bad.pdf").touch()
    report = cli("index", "docs", "--root", "docs", "--metadata", '{"a": 1}', "--json", code=1)
    assert [[entry["source"] for entry in report[kind]] for kind in ("added", "failed")] == [[name], ["bad.pdf"]]
    assert "bad.pdf: The file is empty" in cli.stderr and "100%" in cli.stderr
    assert "[red]a [2J.pdf" in cli("info")
    assert cli("export", "backup.zip", "--json")["pages"] == 2

    (tmp_path / "docs" / name).rename(tmp_path / "docs" / "bad.pdf")
    assert "1 added, 1 removed" in cli("index", "docs", "--root", "docs", "--sync")
    assert "Removed bad.pdf (2 pages)" in cli("delete", "bad.pdf")
    assert cli("info", "--json")["pages"] == 0


def test_failures_are_one_message_with_the_right_exit_code(cli, tmp_path):
    assert cli("search", "x", code=1).startswith("Error: There is no index at")
    assert not list(tmp_path.iterdir())
    assert "JSON object" in cli("search", "x", "--where", "year=1", code=2)


@pytest.mark.slow
def test_a_missing_model_is_one_message(cli):
    assert "does not exist" in cli("index", INPUTS / "clean.pdf", "--model", "./absent", code=1)


@pytest.mark.slow
def test_check(cli, tiny, embed_once, tmp_path):
    with embed_once():
        facts = cli("check", MODEL, "--resolution", 512, "--device", "cpu", "--json")
    assert facts["retrieved"] == "3 of 3" and facts["family"] == "ColSmol"
    assert facts["peak_memory_mb"] > 500 and {"torch", "pages_per_second", "device"} <= facts.keys()
    save_adapter("idefics3", tmp_path / "untrained")
    assert "did not find the right pages" in cli("check", "untrained", code=1)


@pytest.mark.slow
def test_help_imports_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "colpali_rag", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "search" in result.stdout and "colpali_rag.index" in result.stderr and "torch" not in result.stderr


@pytest.mark.parametrize(
    ("absent", "works", "fails", "extra"),
    [
        ("llama_index", "langchain_colpali", "llamaindex_colpali", "llamaindex"),
        ("langchain langchain_core", "llamaindex_colpali", "langchain_colpali", "langchain"),
        ("fastapi ray ir_measures", "colpali_rag.cli", "colpali_rag.service", "serve"),
    ],
)
@pytest.mark.slow
def test_each_part_works_without_the_others_and_names_its_extra(absent, works, fails, extra):
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({absent.split()})); import {works}; print(1); import {fails}"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "1\n" and f'pip install "colpali-rag[{extra}]"' in result.stderr
