"""Boxes are held against the ink of the drawn page."""

import io

import numpy as np
import pypdfium2
import pytest
from PIL import Image
from reportlab.pdfgen.canvas import Canvas

from colpali_rag import Box, Explanation, InputError, Page
from tests.support import INPUTS


def marked(rotation, cropped):
    """One figure is red, so that its ink can be told from the rest."""
    buffer = io.BytesIO()
    canvas = Canvas(buffer, (400, 300))
    canvas.drawString(70, 200, "Freight for the year, and")
    canvas.drawString(70, 180, "fuel 412 too")
    canvas.drawString(5, 5, "offcut")
    canvas.setFillColorRGB(1, 0, 0)
    canvas.drawString(220, 120, "7,412.80")
    canvas.save()
    document = pypdfium2.PdfDocument(buffer.getvalue())
    document[0].set_rotation(rotation)
    if cropped:
        document[0].set_cropbox(50, 60, 350, 260)
    document.save(saved := io.BytesIO())
    return saved.getvalue()


def red_ink(image):
    pixels = np.asarray(image, int)
    rows, columns = np.nonzero(pixels[..., 0] - pixels[..., 1] > 100)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / (image.size * 2)


@pytest.mark.slow
def test_boxes_and_crops_on_turned_and_cropped_pages(index):
    for rotation, cropped in [(0, False), (0, True), (90, True), (180, True), (270, False), (270, True)]:
        index.add(marked(rotation, cropped), name="a.pdf")
        page = index.get("a.pdf#page=1")
        (box,) = page.find("7412.8")
        assert box == pytest.approx(red_ink(page.image(1600)), abs=0.003)
        assert ("7,412.80", box) in page.words() and bool(page.find("offcut")) != cropped
        assert len(page.find("412")) == len(page.find("FOR the year")) == 1 and not page.find("Frei")
        assert rotation or len(page.find("year and fuel")) == 2
        crop = page.crop(box, 600)
        assert max(crop.size) == 600 and red_ink(crop) == pytest.approx([0, 0, 1, 1], abs=0.04)
        greens = np.asarray(crop)[..., 1]
        assert np.mean((greens > 40) & (greens < 215)) < 0.06  # An enlarged image would be all blur.


@pytest.mark.slow
def test_words_of_other_kinds_of_page(index):
    names = ["form_filled.pdf", "scan_no_text.pdf", "clean.png"]
    index.add([INPUTS / name for name in names])
    form, scan, picture = (index.pages(name)[0] for name in names)
    assert form.find(form.text.splitlines()[-1]) and {word.text for word in form.words()} == set(form.text.split())
    assert scan.words() == picture.words() == picture.find("a") == []
    assert max(picture.crop((0, 0, 0.5, 0.5), 200).size) == 200


def test_a_crop_without_an_original_is_cut_from_the_image():
    page = Page("a", 1, text="x", loader=lambda: Image.new("RGB", (200, 100)))
    assert (page.crop(Box(0.5, -0.1, 1.1, 0.5)).size, page.crop((0, 0, 0.5, 0.5), 50).size) == ((100, 50), (50, 25))
    for box in [(0.5, 0, 0.5, 1), (0, 0, 200, 100), (0, 0, 1), (0, 0, float("nan"), 1), None]:
        with pytest.raises(InputError, match=r"box|region"):
            page.crop(box)


def test_regions_are_the_separate_peaks():
    heat = np.zeros((10, 10), np.float32)
    heat[1, 2:5] = 0.5
    heat[7:9, 7] = 1
    regions = Explanation(Page("a", 1), 1, heat, {}).regions()
    np.testing.assert_allclose(regions, [(0.7, 0.7, 0.8, 0.9), (0.2, 0.1, 0.5, 0.2)])
