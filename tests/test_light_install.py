"""colpali-rag-light, which deploy/light builds."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from colpali_rag import errors
from tests.support import ROOT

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


@pytest.mark.slow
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
