"""`make` installs with uv, which must look where pip would."""

import os
import subprocess
import sys
import zipfile

import pytest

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
