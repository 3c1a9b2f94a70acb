import signal
import subprocess
import sys

import pytest

from colpali_rag import PageIndex
from tests.support import ROOT
from tests.support.colours import HeldEncoder, key_of, write


@pytest.mark.slow
@pytest.mark.long
def test_a_kill_leaves_all_300_pages_with_the_old_metadata_or_the_new(encoder, tmp_path):
    def relabel(last):
        folder = tmp_path / f"after-{last}"
        subprocess.run(["cp", "-R", tmp_path / "index", folder], check=True)
        command = [sys.executable, "-m", "tests.maintenance.relabeller", folder, str(last)]
        return folder, subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE)

    with PageIndex(tmp_path / "index", model=encoder, image_size=32) as index:
        index.add(write(tmp_path / "long.pdf", *range(300)), metadata={"year": 2024}).raise_for_failures()
    (tmp_path / "long.pdf").unlink()

    steps = int(relabel(0)[1].stdout)
    seen = set()
    for last in {1, *range(2, steps + 1, 2)}:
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


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"compression": "tiny"}, {"originals": False}, {"image_size": None}], ids=str)
def test_what_is_stored_stays_as_it_was(encoder, tmp_path, options):
    def state():
        hits = index.search("12")
        return [hit.score for hit in hits], [(hit.page.text, hit.page.has_image and hit.page.jpeg()) for hit in hits]

    with PageIndex(tmp_path / "index", model=encoder, **{"image_size": 64, **options}) as index:
        index.sync(write(tmp_path / "docs" / "a.pdf", 4, 12).parent)
        scores, shown = state()
        for year in range(3):
            index.update_metadata("a.pdf", {"year": year})
        assert state() == (pytest.approx(scores, abs=1e-5), shown)
        assert index.sync(tmp_path / "docs").unchanged and index.count({"year": 2}) == 2


@pytest.mark.slow
@pytest.mark.parametrize("originals", [True, False])
def test_pending_pages_are_relabelled_without_the_model_and_embedded_later(tmp_path, originals):
    held = HeldEncoder()
    with PageIndex(tmp_path / "index", model=held, image_size=64, originals=originals) as index:
        index.add(write(tmp_path / "a.pdf", 4, 12), wait=False)
        assert held.reached.wait(60)
        try:
            index.update_metadata("a.pdf", {"year": 2025})
            assert index.pending() == index.count({"year": 2025}) == 2
        finally:
            held.allow()
        assert index.wait(60)
        hits = index.search("12", where={"year": 2025})
        assert key_of(hits[0].page.image()) == 12 and not hits.pending and not index.verify().failed
