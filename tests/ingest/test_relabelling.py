import signal
import subprocess
import sys

import pytest

from colpali_rag import PageIndex
from tests.support import ROOT
from tests.support.colours import key_of, write


@pytest.mark.slow
def test_a_kill_leaves_all_300_pages_with_the_old_metadata_or_the_new(encoder, tmp_path):
    def relabel(last):
        folder = tmp_path / f"after-{last}"
        subprocess.run(["cp", "-R", tmp_path / "index", folder], check=True)
        command = [sys.executable, "-m", "tests.ingest.relabeller", folder, str(last)]
        return folder, subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE)

    with PageIndex(tmp_path / "index", model=encoder, image_size=32) as index:
        index.add(write(tmp_path / "long.pdf", *range(300)), metadata={"year": 2024}).raise_for_failures()
    (tmp_path / "long.pdf").unlink()

    writes = int(relabel(0)[1].stdout)
    seen = set()
    for last in sorted({writes // 2, writes - 2, writes - 1, writes}):
        folder, process = relabel(last)
        assert process.returncode == -signal.SIGKILL
        with PageIndex(folder, model=encoder) as index:
            (document,) = index.documents()
            seen.add(document.metadata["year"])
            assert index.count(document.metadata) == index.count() == 300
            assert key_of(index.search("299", where=document.metadata)[0].page.image()) == 299
            index.update_metadata("long.pdf", {"year": 2025})
            assert index.count({"year": 2025}) == index._store.pages.count() == 300
    assert seen == {2024, 2025} and len(encoder.embedded) == 300
