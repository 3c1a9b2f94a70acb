import json
import os
import shutil
import subprocess
import sys

import pypdfium2
import pytest

from tests.support import DOOR, MODEL, ROOT, SAMPLE


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.long
def test_installed_elsewhere_it_finds_the_page(origin, tmp_path, sample_archive):
    """Only this package is installed afresh. Its dependencies come from the running environment."""
    if origin == "git" and not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs a git checkout")

    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    package = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", "site", package)
    for name in ("colpali_rag", "llamaindex_colpali", "langchain_colpali"):
        assert (tmp_path / "site" / name / "py.typed").exists()
    assert (tmp_path / "site" / "colpali_rag" / "service" / "static" / "app.js").exists()
    assert str(tmp_path) in run(sys.executable, "-c", "import colpali_rag; print(colpali_rag.__file__)")

    command = tmp_path / "site" / "bin" / "colpali-rag"
    if origin == "wheel":
        with pypdfium2.PdfDocument(SAMPLE) as whole, pypdfium2.PdfDocument.new() as part:
            part.import_pages(whole, [4, 3])  # The runner-up, then the answer. Each page takes seconds.
            part.save(tmp_path / "part.pdf")
        run(command, "index", "part.pdf", "--model", MODEL, "--resolution", "512")
    else:  # The same files, so embedding them once is enough.
        run(command, "import", sample_archive)
    assert json.loads(run(command, "search", DOOR, "--json"))[0]["page_number"] == (2 if origin == "wheel" else 4)
