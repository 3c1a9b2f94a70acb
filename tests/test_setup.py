"""`make` sets itself up where it can, and installs with uv, which must look where pip would."""

import os
import runpy
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata

import pytest
from packaging.specifiers import SpecifierSet

from tests.support import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("source", ["index in a file", "index in a variable", "links"])
def test_set_up_follows_the_settings_of_pip(source, tmp_path):
    pytest.importorskip("uv", reason="needs uv, which `make` installs")
    wheels = tmp_path / "simple" / "private"
    wheels.mkdir(parents=True)
    name = "private-1.0-py3-none-any.whl"
    (wheels / "index.html").write_text(f'<a href="{name}">{name}</a>')
    with zipfile.ZipFile(wheels / name, "w") as wheel:
        wheel.writestr("private.py", "")
        wheel.writestr("private-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: private\nVersion: 1.0\n")
        wheel.writestr("private-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("private-1.0.dist-info/RECORD", "")
    index, missing = wheels.parent.as_uri(), tmp_path / "missing"
    config, variables = {
        "index in a file": (f"index-url = {index}", {}),
        "index in a variable": (f"index-url = {missing.as_uri()}", {"PIP_INDEX_URL": index}),
        "links": ("no-index = true", {"PIP_FIND_LINKS": f"{missing} {wheels}"}),
    }[source]
    (tmp_path / "pip.conf").write_text(f"[global]\n{config}\n")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "UV_"))}
    environment |= {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), **variables}
    command = [sys.executable, ROOT / ".ci" / "install.py", "--offline", "--no-cache", "--target", "site", "private"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "site" / "private.py").exists()


@pytest.mark.parametrize("minor", range(10, 17))
def test_python_is_capped_where_the_models_library_is(minor):
    ours = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"]
    theirs = metadata.metadata("colpali-engine")["Requires-Python"]
    assert (f"3.{minor}" in SpecifierSet(ours)) == (minor >= 11 and f"3.{minor}" in SpecifierSet(theirs))


@pytest.mark.parametrize(
    ("python", "system", "machine", "words", "light_works"),
    [
        ((3, 14), "darwin", "arm64", None, True),
        ((3, 11), "win32", "amd64", None, True),
        ((3, 10), "linux", "x86_64", "3.11 or later", False),
        ((3, 15), "linux", "x86_64", "3.14 or earlier.*deploy/light", True),
        ((3, 12), "darwin", "x86_64", "Intel Macs.*deploy/light", True),
        ((3, 12), "win32", "arm64", "Windows on ARM.*x64 Python", False),
    ],
)
def test_an_install_that_cannot_resolve_is_explained(monkeypatch, python, system, machine, words, light_works):
    require = runpy.run_path(str(ROOT / "deploy" / "platforms.py"))["require"]
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("sysconfig.get_platform", lambda: f"{system.removesuffix('32')}-{machine}")
        elsewhere.setattr("platform.machine", lambda: machine)
        elsewhere.setattr(sys, "platform", system)
        elsewhere.setattr(sys, "version_info", python)
        for needs_torch in (True, False):
            if words is None or (light_works and not needs_torch):
                require(needs_torch)
            else:
                with pytest.raises(SystemExit, match=words):
                    require(needs_torch)


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(("system", "folder", "suffix"), [("", "bin", ""), ("Windows_NT", "Scripts", ".exe")])
def test_make_finds_the_environment_where_each_system_puts_it(tmp_path, system, folder, suffix):
    def commands():
        dry_run = ["make", "--dry-run", "--file", ROOT / "Makefile", f"OS={system}", "demo"]
        return subprocess.check_output(dry_run, cwd=tmp_path, text=True, env={"PATH": os.environ["PATH"]})

    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "constraints.txt").touch()
    assert "deploy/platforms.py" in commands() and f".venv/{folder}/python examples/demo.py" in commands()
    (tmp_path / ".venv" / folder).mkdir(parents=True)
    for program in ("python", "uv"):
        (tmp_path / ".venv" / folder / f"{program}{suffix}").touch()
    assert "-m venv" not in commands() and "-m pip" not in commands()


@pytest.mark.slow
def test_building_the_package_explains_it_too(tmp_path):
    command = [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT]
    on_arm = os.environ | {"_PYTHON_HOST_PLATFORM": "win-arm64"}
    built = subprocess.run(command, env=on_arm, capture_output=True, text=True)
    assert built.returncode and "Windows on ARM" in built.stdout + built.stderr
