import io

import numpy as np
import pytest
from pypdf import PdfWriter
from pypdf.annotations import FreeText, Text
from pypdf.constants import AnnotationFlag
from pypdf.generic import NameObject, NumberObject

from colpali_rag import PageIndex, read_pages
from tests.support import DATA
from tests.support.colours import pdf

TYPED = DATA / "cases" / "typed-note.pdf"


def saved(writer):
    buffer = io.BytesIO()
    writer.write(buffer)
    return "noted.pdf", buffer.getvalue()


@pytest.mark.parametrize("angle", [0, 90])
def test_a_typed_note_is_found_where_it_is_drawn(in_folder, encoder, angle):
    writer = PdfWriter(clone_from=TYPED)
    writer.pages[0].rotate(angle)
    with PageIndex(**in_folder, model=encoder) as index:
        index.add(saved(writer))
        (hit,) = index.search("walnut", mode="text")
        (box,) = hit.page.find("walnut")
        assert np.asarray(hit.page.crop(box).convert("L")).std() > 20


def test_only_notes_that_are_drawn_are_text():
    writer = PdfWriter(clone_from=TYPED)
    (note,) = writer.pages[0].annotations
    note.get_object()[NameObject("/F")] = NumberObject(AnnotationFlag.HIDDEN)
    writer.add_annotation(0, Text(text="sticky", rect=(10, 10, 30, 30)))
    (page,) = read_pages(saved(writer))
    assert page.text and "walnut" not in page.text and "sticky" not in page.text


def test_a_note_with_no_saved_look_is_text_if_it_is_drawn():
    writer = PdfWriter(clone_from=io.BytesIO(pdf(1)))
    writer.add_annotation(0, FreeText(text="walnut", rect=(20, 60, 180, 120), border_color=None, background_color=None))
    (plain,), (noted,) = read_pages(("plain.pdf", pdf(1))), read_pages(saved(writer))
    assert ("walnut" in noted.text) == (noted.image().tobytes() != plain.image().tobytes())
