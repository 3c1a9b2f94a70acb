"""The manual's examples run as printed, but for the default model and the servers' addresses."""

import ast
import inspect
import os
import re
import shlex
import shutil
import subprocess

import pytest
import typer
from qdrant_client import QdrantClient

from colpali_rag.cli import app
from tests.support import ROOT, SAMPLE
from tests.support.checkpoints import save_merged

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
async def test_python(page, tmp_path, monkeypatch, mocker, llm, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reports").mkdir()
    shutil.copy(SAMPLE, "reports/annual.pdf")
    save_merged("idefics3", tmp_path / "model")
    mocker.patch("colpali_rag.encoders.local.devices.default_model", return_value=(str(tmp_path / "model"), None))
    names = {"SERVER": QdrantClient(":memory:")}
    for code in blocks(page, "python"):
        code = code.replace("http://localhost:8000/v1", llm.url).replace('"http://localhost:6333"', "SERVER")
        assert "://" not in code.replace(llm.url, "")
        if inspect.iscoroutine(result := eval(compile(code, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)):
            await result
    if "localhost:8000" in "".join(blocks(page, "python")):
        assert llm.images(0) and "7391" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    commands = typer.main.get_command(app).commands
    for line in "".join(blocks(page, "sh")).splitlines():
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
