"""Files as people really have them. tests/data/inputs.json says what is right for each."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from colpali_rag import PageIndex, ReadError, read_pages
from colpali_rag.reading.pictures import PictureFile
from tests.support import DATA, INPUTS
from tests.support.colours import ColourEncoder

CASES = json.loads((DATA / "inputs.json").read_text(encoding="utf-8"))
KEPT = {"missing_page.pdf": [1, 3], "huge_1bit.tif": [1], "photo.heic": [1]}
REFUSED = {
    "user_password.pdf": "needs a password",
    "truncated.pdf": "damaged or incomplete",
    "truncated.jpg": "damaged or incomplete",
    "html_saved_as.pdf": "HTML",
    "empty.pdf": "empty",
    "zero_pages.pdf": "no pages",
}
WARNED = {
    "long.pdf": "narrow strip",
    "sliver.pdf": "narrow strip",
    "missing_page.pdf": "Page 2 is unreadable",
    "portfolio.pdf": "embedded files",
    "xfa_dynamic.pdf": "XFA",
}
SKIPPED = {"__MACOSX/._clean.pdf", "._clean.png", "~$clean.pdf"}
OWN_TEST = {"cjk_not_embedded.pdf", "blank_middle.pdf", "rgba_white_ink.png"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with PageIndex(tmp_path_factory.mktemp("inputs"), model=ColourEncoder()) as index:
        yield index, index.add(INPUTS, root=INPUTS)


def reasons(entries):
    return {entry.source: entry.reason for entry in entries}


def grey(image):
    return np.asarray(image.convert("L"), float)


def matches(image, reference):
    one, other = (grey(each.resize((51, 66), Image.Resampling.BOX)) for each in (image, reference))
    return abs(image.width / image.height / (612 / 792) - 1) < 0.03 and np.abs(one - other).mean() < 6


def ink_in_zone(image):
    zone = image.crop((0.12 * image.width, 0.52 * image.height, 0.88 * image.width, 0.62 * image.height))
    return (grey(zone) < 128).mean()


@pytest.mark.slow
def test_the_reference_is_three_different_pages(run):
    pages = run[0].pages("clean3.pdf")
    assert all(word in page.text for word, page in zip(("Harbour", "Orchard", "Glacier"), pages, strict=True))
    assert not matches(pages[0].image(), pages[1].image()) and not matches(pages[1].image(), pages[2].image())
    assert len(CASES) == 48


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_input(run, case):
    index, report = run
    name = case["file"]
    assert (name in reasons(report.skipped)) == (name in SKIPPED)
    assert (name in reasons(report.failed)) == (name in REFUSED)
    if name in REFUSED:
        assert REFUSED[name] in reasons(report.failed)[name]
    if name in WARNED:
        assert WARNED[name] in reasons(report.warnings)[name]
    elif name != "cjk_not_embedded.pdf":
        assert name not in reasons(report.warnings)
    if numbers := case["pages"] or KEPT.get(name):
        pages = list(read_pages(INPUTS / name, password=case["password"])) if "password" in case else index.pages(name)
        assert [page.number for page in pages] == numbers
        for page in pages:
            assert matches(page.image(), index.get(f"clean3.pdf#page={page.number}").image())
        assert (ink_in_zone(pages[0].image()) > 0.02) == case.get("zone", False)
    else:
        assert name in {*REFUSED, *WARNED, *SKIPPED, *OWN_TEST}


@pytest.mark.parametrize("name", ["userunit.pdf", "giant.pdf"])
def test_paper_size_does_not_change_pixel_size(run, name):
    assert run[0].pages(name)[0].image().size == pytest.approx(run[0].pages("clean.pdf")[0].image().size, abs=1)


def test_a_missing_font_is_drawn_or_named(run):
    page = run[0].pages("cjk_not_embedded.pdf")[0]
    assert "港口潮汐时间表" in page.text
    assert ink_in_zone(page.image()) > 0.005 or re.search("font .+ is missing", reasons(run[1].warnings)[page.source])


def test_a_blank_page_keeps_its_place(run):
    pages = run[0].pages("blank_middle.pdf")
    assert grey(pages[1].image()).min() > 250 and "Glacier" in pages[2].text


def test_white_ink_is_visible(run):
    assert grey(run[0].pages("rgba_white_ink.png")[0].image()).std() > 20


def test_labels_and_text_layers(run):
    assert [page.label for page in run[0].pages("page_labels.pdf")] == ["i", "ii", "A-7"]
    assert "Harbour Lantern" in run[0].pages("clean.pdf")[0].text
    assert run[0].pages("scan_no_text.pdf")[0].text == ""


def test_heic_without_its_decoder(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    with pytest.raises(ReadError, match=r"HEIC.*colpali-rag\[heic\]"):
        PictureFile(None, "heic", None)


def test_libraries_in_the_workers_say_nothing_to_the_terminal():
    code = "import sys, colpali_rag, logging; logging.disable(); list(colpali_rag.read_pages(sys.argv[1]))"
    done = subprocess.run([sys.executable, "-c", code, INPUTS / "xfa_dynamic.pdf"], capture_output=True, check=True)
    assert done.stdout + done.stderr == b""
