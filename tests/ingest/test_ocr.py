"""Scans are read once, in the background, and what was read stays with the page."""

import signal
import subprocess
import sys

import pytest

from colpali_rag import Box, InputError, PageIndex, ReadError, Word, ask, check_citations, extract
from tests.store.golden import unpack
from tests.support import ROOT
from tests.support.colours import ColourEncoder, HeldEncoder, pdf, picture
from tests.support.scans import TOTAL_BOX, ColourOcr

pytestmark = pytest.mark.slow


def scan(folder, key):
    picture(key).save(folder / f"{key}.png")
    return folder / f"{key}.png"


def assert_read(index, key):
    (hit,) = index.search(f"receipt{key}", 1, mode="text", contains=f"total {1000 + key}")
    assert (hit.page.text, hit.page.text_source) == (f"receipt{key} total {1000 + key}", "ocr")
    assert hit.page.find(str(1000 + key)) == [pytest.approx(TOTAL_BOX)]


@pytest.fixture
def ocr():
    return ColourOcr()


@pytest.fixture(params=["in_folder", "on_server"])
def place(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def reading(in_folder, encoder, ocr, tmp_path):
    """An index with scan 7 in it."""
    with PageIndex(**in_folder, model=encoder, image_size=64, ocr=ocr) as index:
        index.add(scan(tmp_path, 7), root=tmp_path)
        yield index


@pytest.mark.parametrize("originals", [True, False])
def test_only_pages_without_text_are_read_and_only_once(place, encoder, ocr, tmp_path, originals):
    with PageIndex(**place, model=encoder, image_size=64, originals=originals, ocr=ocr) as index:
        index.add([scan(tmp_path, 7), ("typed.pdf", pdf(8, words="has a whole line of its own"))])
        assert_read(index, 7)
        assert index.pages("typed.pdf")[0].text_source == "file"

        index.update_metadata("7.png", {"year": 2025})
        index.add(("copy.png", (tmp_path / "7.png").read_bytes()))
        assert [page.text_source for name in ("7.png", "copy.png") for page in index.pages(name)] == ["ocr", "ocr"]
        assert (ocr.keys, index.pending(), index.verify().failed) == ([7], 0, [])


def test_a_scan_is_found_by_its_text_before_it_is_embedded(place, ocr, tmp_path):
    held = HeldEncoder()
    with PageIndex(**place, model=held, image_size=64, ocr=ocr) as index:
        index.add(scan(tmp_path, 7), wait=False)
        for _ in range(300):
            if index.wait(0.1) or index.pages("7.png")[0].text:
                break
        assert_read(index, 7)
        assert not held.embedded

        held.allow()
        assert index.wait()
        assert_read(index, 7)


def test_turning_it_on_embeds_nothing_again(place, encoder, ocr, tmp_path):
    with PageIndex(**place, model=encoder, image_size=64) as index:
        index.add([scan(tmp_path, 7), scan(tmp_path, 8)])
        assert (index.pending(), index.pages("7.png")[0].text_source) == (0, None)

    steps = []
    with PageIndex(**place, model=encoder, ocr=ocr) as index:
        assert index.pending() == 2
        index.wait(progress=steps.append)
        assert_read(index, 8)
    assert sorted(encoder.embedded) == [7, 8] and steps[-1].fraction == 1


@pytest.mark.parametrize("release", ["golden-1-full", "golden-2-full"])
def test_the_scans_of_an_older_release_are_read(release, tmp_path, ocr):
    folder = unpack(release, tmp_path / release) / "index"
    with PageIndex(folder, collection="none", model=ColourEncoder(), ocr=ocr) as index:
        index.wait()
        assert index.search("receipt9", 1, mode="text")[0].page.source == "long"
        assert not index.verify().failed


def test_words_and_boxes_survive_export_reindex_and_add_pages(reading, encoder, ocr, tmp_path):
    reading.export(tmp_path / "all.zip")
    reading.reindex(tmp_path / "other", collection="copied", compression="compact")
    with (
        PageIndex(tmp_path / "other", collection="copied") as copied,
        PageIndex(tmp_path / "other", collection="imported", model=encoder, ocr=ocr) as imported,
        PageIndex(tmp_path / "other", collection="added", model=encoder) as added,
    ):
        imported.import_archive(tmp_path / "all.zip")
        added.add_pages(reading.pages("7.png"))
        for index in (copied, imported, added):
            assert index.pending() == 0
            assert_read(index, 7)
    assert ocr.keys == [7]


def test_a_figure_that_ocr_does_not_show_is_unchecked(reading, llm):
    pages = reading.pages("7.png")
    right, other = check_citations("It is 1007 [1].\n\nIt is 1807 [1].", pages)
    assert (right.status, right.boxes, other.status) == ("found", [pytest.approx(TOTAL_BOX)], "unchecked")

    llm.script = ["It is 1807 [1].", '{"total": {"value": 1007, "page": 1}, "tax": {"value": 55, "page": 1}}']
    assert ask(reading, "Total?", base_url=llm.url, model="vlm").unsupported == []
    (row,) = extract(reading, {"total": "Due", "tax": "Tax"}, base_url=llm.url, model="vlm").rows
    assert [cell.status for cell in row.cells.values()] == ["found", "unchecked"]


def test_one_page_that_cannot_be_read_holds_up_no_other(in_folder, encoder, tmp_path):
    class InPixels(ColourOcr):
        def read(self, image):
            words = super().read(image)
            return [Word("total", Box(5, 5, 40, 20))] if self.keys[-1] == 7 else words

    with PageIndex(**in_folder, model=encoder, image_size=64, ocr=InPixels()) as index:
        index.add([scan(tmp_path, 7), scan(tmp_path, 8)], wait=False)
        with pytest.raises(ReadError, match=r"7\.png.*shares of the image"):
            index.wait()
        assert_read(index, 8)
        assert (index.pending(), sorted(encoder.embedded)) == (1, [7, 8])


@pytest.mark.parametrize("options", [{"ocr": "tesseract"}, {"ocr": ColourOcr}, {"ocr": True, "image_size": None}])
def test_what_cannot_work_is_refused_at_once(in_folder, encoder, options):
    with pytest.raises(InputError, match=r"(?i)ocr"):
        PageIndex(**in_folder, model=encoder, **options)


def test_a_kill_loses_nothing_that_was_read(tmp_path, encoder, ocr):
    with PageIndex(tmp_path / "index", model=encoder, image_size=64) as index:
        index.add([scan(tmp_path, key) for key in range(5)])
    killed = subprocess.run([sys.executable, "-m", "tests.support.scans", tmp_path / "index"], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL

    with PageIndex(tmp_path / "index", model=encoder, ocr=ocr) as index:
        index.wait()
        assert len(ocr.keys) == 3 and not index.verify().failed
        for key in range(5):
            assert_read(index, key)


def test_an_index_without_ocr_imports_none_of_it(tmp_path):
    script = (
        "import sys; from colpali_rag import PageIndex; from tests.support.colours import ColourEncoder\n"
        "with PageIndex(sys.argv[1], model=ColourEncoder()) as index: index.add(sys.argv[2]); index.search('7')\n"
        "print([it for it in sys.modules if it.startswith(('rapidocr', 'onnx', 'cv2', 'colpali_rag.reading.ocr'))])"
    )
    command = [sys.executable, "-c", script, tmp_path / "index", scan(tmp_path, 7)]
    assert subprocess.check_output(command, cwd=ROOT, text=True).strip() == "[]"
