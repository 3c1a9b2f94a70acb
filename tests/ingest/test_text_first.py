"""Pages are found by their text at once, and embedded behind."""

import subprocess
import sys

import pytest

from colpali_rag import ModelError, PageIndex, ReadError, read_pages
from colpali_rag.reading.render import Renderer
from colpali_rag.search.pending import merge
from colpali_rag.store.models import RetrievedPage
from colpali_rag.types import Page
from tests.support import INPUTS
from tests.support.colours import ColourEncoder, HeldEncoder, contents, pdf, vectors
from tests.support.servers import wait_until

WORDS = "of the harbour accounts for this year"


@pytest.fixture
def held():
    return HeldEncoder()


@pytest.fixture
def slow(tmp_path, held):
    with PageIndex(tmp_path / "slow", model=held, image_size=64) as index:
        yield index
        held.allow()


@pytest.mark.slow
def test_what_a_search_turns_up_goes_first_and_then_scans(slow, held):
    slow.add(pdf(*range(1, 21), words=WORDS), name="text.pdf", wait=False)
    held.reached.wait(60)
    slow.add(pdf(50), name="scan.pdf", wait=False)
    slow.add(pdf(60, 61, words=WORDS), name="late.pdf", wait=False)
    assert slow.search("w61", 1)[0].page.id == "late.pdf#page=2"
    assert slow.wait(0.01) is False
    held.allow()
    assert slow.wait()
    assert held.embedded.index(61) < held.embedded.index(50) <= 13 < held.embedded.index(60)


@pytest.mark.slow
def test_embedded_and_pending_pages_are_ranked_together(slow, held):
    held.allow(2)
    slow.add(pdf(1, 2, words=WORDS), name="old.pdf")
    slow.add(pdf(3, 4, words=WORDS), name="new.pdf", metadata={"new": True}, wait=False)
    for mode in ("visual", "hybrid"):
        for query, best in (("w2 harbour", "old.pdf#page=2"), ("w4 harbour", "new.pdf#page=2")):
            hits = slow.search(query, mode=mode)
            assert (hits[0].page.id, len(hits), hits.pending) == (best, 4, 2)
            assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
        assert len({hit.page.source for hit in slow.search("w4 harbour", 2, mode=mode, max_per_document=1)}) == 2
    assert slow.search("w2", where={"new": None}).pending == 0
    hits = slow.search(vectors(1))
    assert (len(hits), hits.pending) == (2, 2)
    held.allow()
    assert slow.rerank("4", ["old.pdf#page=1", "new.pdf#page=2"])[0].score == pytest.approx(1, abs=1e-3)


def test_a_scan_is_not_buried_under_pending_pages():
    def found(key, text, is_pending):
        return RetrievedPage(key, "v", Page("a", 1, text=text), None, None, 0.5, is_pending)

    pending = [found(str(at), WORDS, True) for at in range(5)]
    assert [each.key for each in merge([found("scan", "", False)], pending)][:2] == ["0", "scan"]
    assert merge([found("prose", WORDS, False)], pending)[-1].key == "prose"


@pytest.mark.slow
def test_a_model_that_cannot_load_is_shown_and_can_be_corrected(tmp_path, encoder):
    with PageIndex(tmp_path, model=tmp_path / "absent") as index:
        index.add(pdf(1), name="a.pdf", wait=False)
        wait_until(lambda: index.info()["embedding_error"])
        with pytest.raises(ModelError, match="does not exist"):
            index.wait()
        assert index.search("w1")[0].page.id == "a.pdf#page=1"
    with PageIndex(tmp_path) as index:
        assert "absent" in index.info()["embedding_error"] and index.info()["pending"] == 1
    with PageIndex(tmp_path, model=encoder) as index:
        assert index.wait() and index.info()["embedding_error"] is None and index.info()["model"] == "colours"


@pytest.mark.slow
def test_polling_hears_of_a_failure(index, encoder, mocker):
    mocker.patch.object(encoder, "encode_pages", side_effect=RuntimeError("no paper"))
    index.add(pdf(1), name="a.pdf", wait=False)
    with pytest.raises(ModelError, match="no paper"):
        wait_until(lambda: index.wait(0))
    mocker.stopall()
    assert index.wait()


@pytest.mark.slow
def test_a_page_that_cannot_be_drawn_holds_no_other_back(index, encoder, mocker):
    draw = Renderer.draw

    def failing(renderer, file, number, recipe):
        if number == 3:
            raise ReadError("It hung.")
        return draw(renderer, file, number, recipe)

    mocker.patch.object(Renderer, "draw", failing)
    index.add([("a.pdf", pdf(1, 2, 3)), ("b.pdf", pdf(4))], wait=False)
    with pytest.raises(ReadError, match=r"a\.pdf: Page 3: It hung"):
        index.wait()
    assert sorted(encoder.embedded) == [1, 2, 4] and "It hung" in index.info()["embedding_error"]
    assert "only by its text" in index.add(pdf(1, 2, 3), name="a.pdf").failed[0].reason
    mocker.stopall()
    assert index.wait() and index.pending() == 0


@pytest.mark.slow
def test_a_plain_add_finishes_what_is_pending(tmp_path, encoder):
    with PageIndex(tmp_path, model=encoder, image_size=64) as index:
        index.add([("a.pdf", pdf(1, 2)), ("b.pdf", pdf(3, 4))], wait=False)
    with PageIndex(tmp_path, model=encoder) as index:
        assert str(index.add(pdf(1, 2), name="a.pdf")) == "1 unchanged"
        assert index.search("1", where={"source": "a.pdf"}).pending == 0
        index.add_pages(list(read_pages(pdf(3, 4), name="b.pdf", image_size=64))[:1])
        assert index.pending() == 0 and sorted(encoder.embedded) == [1, 2, 3, 4]


@pytest.mark.slow
def test_documents_may_change_while_their_pages_are_in_the_model(slow, held):
    slow.add([("a.pdf", pdf(1)), ("b.pdf", pdf(2)), ("c.pdf", pdf(3))], wait=False)
    held.reached.wait(60)
    slow.delete("a.pdf")
    slow.add(pdf(4), name="b.pdf", wait=False)
    slow.add(pdf(3), name="c.pdf", metadata={"year": 2025}, wait=False)
    held.allow()
    assert slow.wait() and held.embedded.count(3) == 1
    assert contents(slow) == {"b.pdf": [4], "c.pdf": [3]} and str(slow.verify()) == "2 unchanged"
    assert slow.search("3", where={"year": 2025})[0].score == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("image_size", [64, None])
def test_a_locked_file_is_embedded_later_without_its_password(tmp_path, encoder, image_size):
    with PageIndex(tmp_path, model=encoder, image_size=image_size) as index:
        index.add(INPUTS / "user_password.pdf", password="lantern", wait=False).raise_for_failures()
    with PageIndex(tmp_path, model=encoder) as index:
        assert index.wait() and index.pages("user_password.pdf")[0].has_image == bool(image_size)
    assert not list(tmp_path.glob("pages/originals/*"))


KILLED = """
import os, sys
from colpali_rag import PageIndex
from tests.support.colours import ColourEncoder, pdf

class Dying(ColourEncoder):
    def encode_pages(self, images):
        if len(self.embedded) >= 16:
            os._exit(9)
        return super().encode_pages(images)

index = PageIndex(sys.argv[1], model=Dying(), image_size=64, compression="compact")
index.add(pdf(*range(30)), name="a.pdf", wait=False)
index.wait()
"""


@pytest.mark.slow
def test_the_queue_survives_a_kill(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path]).returncode == 9
    model = ColourEncoder()
    with PageIndex(tmp_path, model=model) as index:
        left = index.pending()
        assert 14 <= left <= 22 and not index.verify().failed
        assert index.wait() and len(model.embedded) == left
        assert all(index.search(str(key), 1)[0].page.number == key + 1 for key in range(30))
