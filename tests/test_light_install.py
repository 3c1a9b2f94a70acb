"""colpali-rag-light, which deploy/light builds."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from colpali_rag import errors
from tests.support import ROOT
from tests.support.colours import write
from tests.support.servers import serving

FULL = tomllib.loads((ROOT / "pyproject.toml").read_text())
SWAP = "pip uninstall -y colpali-rag-light && pip install"


def needed(requirements, extras=()):
    """The distributions that these bring, as far as the running environment has them."""
    found = {}
    seen = set()
    waiting = [(requirements, extras)]
    while waiting:
        requirements, extras = waiting.pop()
        for each in map(Requirement, requirements):
            name = canonicalize_name(each.name)
            wanted = not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in ("", *extras))
            if wanted and (name, *sorted(each.extras)) not in seen:
                seen.add((name, *sorted(each.extras)))
                found[name] = next(iter(metadata.distributions(name=name)), None)
                waiting.append((found[name].requires or [] if found[name] else [], each.extras))
    return found


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT / "deploy" / "light"], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def light(wheel):
    return next(iter(metadata.distributions(path=[str(wheel)])))


@pytest.mark.slow
def test_it_is_the_full_project_less_torch(wheel, light):
    project = FULL["project"]
    assert (light.name, light.version) == ("colpali-rag-light", project["version"])
    assert {point.name: point.value for point in light.entry_points} == project["scripts"]
    assert light.metadata["Requires-Python"] == ">=3.11" != project["requires-python"]
    extras = light.metadata.get_all("Provides-Extra")
    assert sorted(extras) == sorted(project["optional-dependencies"])
    brought = needed(light.requires, extras)
    assert {"qdrant-client", "fastapi", "llama-index-core"} <= brought.keys()
    assert not {"torch", "colpali-rag"} & brought.keys()
    assert "torch" in needed(project["optional-dependencies"]["st"])  # So an indirect one would be seen.

    packages = [ROOT / path for path in FULL["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]
    files = {
        path.relative_to(package.parent).as_posix()
        for package in packages
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == files


@pytest.fixture
def run(wheel, light, tmp_path):
    """Runs Python in an environment that holds the wheel, and links to the dependencies that it declares."""
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    zipfile.ZipFile(wheel).extractall(site)
    for each in needed(light.requires).values():
        for top in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(each.locate_file(top))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*arguments):
        command = [home / "bin" / "python", *arguments]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return result.stdout + result.stderr if result.returncode else result.stdout

    return run


@pytest.mark.slow
def test_it_indexes_and_searches_through_a_service(run, index, tmp_path):
    write(tmp_path / "a.pdf", 4, 12)
    with serving(index) as url:
        assert "2 new pages" in run("-m", "colpali_rag", "index", "a.pdf", "--model", url)
        assert json.loads(run("-m", "colpali_rag", "search", "12", "--json", "--model", url))[0]["page_number"] == 2
        report = run("-m", "colpali_rag", "check", url)
        assert "colpali-rag-light" in report and "retrieved" in report


@pytest.mark.slow
def test_it_knows_its_name_and_names_the_install_that_has_models(run, light):
    assert run("-m", "colpali_rag", "--version") == f"colpali-rag-light {light.version}\n"
    assert 'pip install "colpali-rag-light[serve]"' in run("-c", "import colpali_rag.service")
    for module, function in (("colpali_rag", "load_encoder"), ("colpali_rag.evaluation.dense", "load_text_model")):
        refusal = run("-c", f"from {module} import {function}; {function}('./model')")
        assert "ModelError" in refusal and refusal.endswith(f"{SWAP} colpali-rag\n")


@pytest.mark.slow
@pytest.mark.long
def test_it_builds_from_a_git_url(tmp_path, light):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs a git checkout")
    url = f"git+{ROOT.as_uri()}#subdirectory=deploy/light"
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", url], cwd=tmp_path, check=True)
    (built,) = tmp_path.glob("colpali_rag_light-*.whl")
    assert "colpali_rag/service/static/app.js" in zipfile.ZipFile(built).namelist()


@pytest.mark.parametrize(
    ("installed", "serve", "st"),
    [
        (["colpali-rag-light"], 'pip install "colpali-rag-light[serve]"', f'{SWAP} "colpali-rag[st]"'),
        (["colpali-rag"], 'pip install "colpali-rag[serve]"', 'pip install "colpali-rag[st]"'),
        (["colpali-rag", "colpali-rag-light"], 'pip install "colpali-rag[serve]"', 'pip install "colpali-rag[st]"'),
    ],
)
def test_advice_fits_what_is_installed(monkeypatch, installed, serve, st):
    monkeypatch.setattr(errors, "_is_installed", installed.__contains__)
    for extra, command in (("serve", serve), ("st", st)):
        with pytest.raises(errors.MissingExtraError) as raised, errors.needs_extra(extra):
            __import__("not_installed")
        assert str(raised.value).endswith(f"Run: {command}")
