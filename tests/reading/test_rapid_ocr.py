import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from pypdf import PdfWriter

from benchmarks.scans import scanned
from colpali_rag import PageIndex, check_citations

pytestmark = pytest.mark.slow


def receipt(angle):
    """A poor scan in a PDF that is shown turned by `angle`, and where the total then stands."""
    image = Image.new("RGB", (600, 400), "white")
    draw = ImageDraw.Draw(image)
    for row, line in enumerate(["Harbour Supplies Limited", "Paid in full by bank transfer", "Total"]):
        draw.text((40, 40 + 70 * row), line, "black", ImageFont.load_default(28))
    draw.text((450, 300), "7,391.50", "black", ImageFont.load_default(28), anchor="mm")

    file = io.BytesIO()
    Image.open(io.BytesIO(scanned(image, 1))).save(file, "PDF")
    writer = PdfWriter(clone_from=file)
    writer.pages[0].rotate(angle)
    writer.write(turned := io.BytesIO())
    return turned.getvalue(), {0: (0.75, 0.75), 90: (0.25, 0.75), 180: (0.25, 0.25), 270: (0.75, 0.25)}[angle]


@pytest.mark.parametrize("angle", [90, *(pytest.param(each, marks=pytest.mark.long) for each in (0, 180, 270))])
def test_a_turned_scan_is_read_and_its_figure_boxed(in_folder, encoder, angle):
    data, middle = receipt(angle)
    with PageIndex(**in_folder, model=encoder, ocr=True) as index:
        index.add(data, name="receipt.pdf")
        (hit,) = index.search("harbour", mode="text", contains="bank transfer")
        (citation,) = check_citations("They paid 7391.5 [1].", [hit.page])
    assert citation.status == "found"
    assert np.reshape(citation.boxes, (2, 2)).mean(axis=0) == pytest.approx(middle, abs=0.03)
