"""The examples run as printed, but for the model and the servers' addresses, and print what their comments show."""

import os
import re
import shlex
import shutil
import subprocess

import pytest
import typer
from qdrant_client import QdrantClient

from colpali_rag import read_pages
from colpali_rag.cli import app
from tests.docs.examples import PAGES, blocks, differences, docstring_examples, run, shown_output
from tests.docs.reader import Reader
from tests.support import INPUTS, MODEL, ROOT, SAMPLE
from tests.support.hub import CROSS_ENCODER, downloaded

MANUAL = {page.name: found for page in PAGES if (found := blocks(page.read_text(encoding="utf-8"), "python"))}
DOCSTRINGS = docstring_examples()


@pytest.fixture
def check(embed_once, llm, tmp_path, monkeypatch):
    """Runs blocks of code one after another, in a reader's folder."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reports").mkdir()
    shutil.copy(SAMPLE, "reports/annual.pdf")
    monkeypatch.setattr("colpali_rag.encoders.local.loading._default", lambda *_: (str(MODEL), 512))

    async def check(*examples):
        names = {"SERVER": QdrantClient(":memory:")}
        wrong = []
        for code in examples:
            if CROSS_ENCODER in code:
                downloaded(CROSS_ENCODER)
            local = code.replace("http://localhost:8000/v1", llm.url).replace('"http://localhost:6333"', "SERVER")
            local = re.sub(r'"(vidore|Hcompany)/[^"]+"', repr(str(MODEL)), local)
            assert "://" not in local.replace(llm.url, "")
            wrong += differences(code, await run(local, names))
        assert not wrong, "\n".join(wrong)

    with embed_once():
        yield check


@pytest.mark.slow
@pytest.mark.parametrize("page", MANUAL)
async def test_a_page_prints_what_it_shows(page, check, llm):
    llm.script = Reader(llm, list(read_pages(SAMPLE)))
    if page == "indexing.md":  # It shows a failure.
        shutil.copy(INPUTS / "user_password.pdf", "reports/locked.pdf")
    await check(*MANUAL[page])


@pytest.mark.slow
@pytest.mark.parametrize("name", DOCSTRINGS)
async def test_a_docstring_prints_what_it_shows(name, check, llm):
    if name.endswith(".extract-1"):
        llm.script = Reader(llm, list(read_pages(SAMPLE)))
    await check(DOCSTRINGS[name])


def test_the_main_calls_have_examples():
    for call in ("PageIndex", "PageIndex.add", "PageIndex.search", "ask", "ColPaliRetriever"):
        assert any(name.endswith(f".{call}-1") for name in DOCSTRINGS), call


@pytest.mark.parametrize("page", MANUAL)
def test_the_manual_shows_what_each_print_prints(page):
    for code in MANUAL[page]:
        for line, shown in shown_output(code).items():
            assert shown.replace("...", "").strip(), code.splitlines()[line - 1]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    commands = typer.main.get_command(app).commands
    for line in "".join(blocks(page.read_text(encoding="utf-8"), "sh")).splitlines():
        if line.startswith("colpali-rag "):
            _, name, *arguments = shlex.split(line, comments=True)
            commands[name].make_context(name, arguments)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            assert f"# {anchor.replace('-', ' ')}\n" in path.read_text(encoding="utf-8").lower(), anchor


def test_the_compose_file_is_valid():
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]) and subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            arguments = [*command, "-f", ROOT / "deploy" / "compose.yaml", "config", "--services"]
            services = subprocess.check_output(arguments, env=os.environ | {"COLPALI_RAG_API_KEY": "key"}, text=True)
            assert sorted(services.split()) == ["qdrant", "service", "vllm"]
            return
    pytest.skip("needs docker compose")
