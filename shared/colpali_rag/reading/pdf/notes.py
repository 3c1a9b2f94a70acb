"""Bring the words of a page's typed notes and stamps into its text layer. This runs in worker processes only."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from colpali_rag.reading.pdf.text import UNSEEN

# A sticky note is not among them, since its words show only once it is opened.
_WITH_WORDS = (raw.FPDF_ANNOT_FREETEXT, raw.FPDF_ANNOT_STAMP, raw.FPDF_ANNOT_WATERMARK)


@contextmanager
def text_layer(document: Any, page: Any, number: int) -> Iterator[Any]:
    """For a page with such notes, that of a copy on which they are flattened."""
    if not any(_shows_words(page, at) for at in range(raw.FPDFPage_GetAnnotCount(page))):
        with closing(page.get_textpage()) as layer:
            yield layer
        return

    with closing(pdfium.PdfDocument.new()) as scratch:
        scratch.import_pages(document, [number - 1])
        with closing(scratch[0]) as copy:
            for at in reversed(range(raw.FPDFPage_GetAnnotCount(copy))):
                if not _shows_words(copy, at):
                    raw.FPDFPage_RemoveAnnot(copy, at)
            raw.FPDFPage_Flatten(copy, raw.FLAT_NORMALDISPLAY)
        with closing(scratch[0]) as flat, closing(flat.get_textpage()) as layer:
            yield layer


def _shows_words(page: Any, at: int) -> bool:
    annotation = raw.FPDFPage_GetAnnot(page, at)
    try:
        return raw.FPDFAnnot_GetSubtype(annotation) in _WITH_WORDS and not raw.FPDFAnnot_GetFlags(annotation) & UNSEEN
    finally:
        raw.FPDFPage_CloseAnnot(annotation)
