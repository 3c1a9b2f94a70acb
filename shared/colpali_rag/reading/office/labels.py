"""Label a converted file's pages with their slides' numbers or their sheets' names. The PDF itself keeps them."""

import posixpath
from pathlib import Path

from colpali_rag.reading.office.opendocument import named
from colpali_rag.reading.office.package import Package


def label_slides(pdf: Path, package: Package) -> None:
    """Hidden slides get no page, and are still counted."""
    hidden = _hidden_in_open_document(package) if package.is_open_document else _hidden_in_ooxml(package)
    if not any(hidden):
        return
    from pypdf import PdfWriter
    from pypdf.constants import PageLabelStyle

    numbers = [number for number, is_hidden in enumerate(hidden, 1) if not is_hidden]
    writer = PdfWriter(clone_from=pdf)
    for at, number in enumerate(numbers[: len(writer.pages)]):
        writer.set_page_label(at, at, PageLabelStyle.DECIMAL, start=number)
    writer.write(pdf)


def label_sheets(pdf: Path) -> None:
    """LibreOffice gives the first page of each sheet a bookmark."""
    from pypdf import PdfWriter
    from pypdf.constants import PageLabelStyle

    writer = PdfWriter(clone_from=pdf)
    marks = [mark for mark in writer.outline if not isinstance(mark, list)]
    names = {writer.get_destination_page_number(mark) or 0: str(mark.title) for mark in marks}
    starts = sorted(names)
    for first, end in zip(starts, [*starts[1:], len(writer.pages)], strict=False):
        if end - first == 1:
            writer.set_page_label(first, first, prefix=names[first])
        else:
            writer.set_page_label(first, end - 1, PageLabelStyle.DECIMAL, f"{names[first]}, part ", 1)
    writer.write(pdf)


def _hidden_in_open_document(package: Package) -> list[bool]:
    content = package.read("content.xml")
    hiding = {
        style.get(named("style:name"))
        for style in content.iter(named("style:style"))
        if any(properties.get(named("presentation:visibility")) == "hidden" for properties in style)
    }
    return [slide.get(named("draw:style-name")) in hiding for slide in content.iter(named("draw:page"))]


def _hidden_in_ooxml(package: Package) -> list[bool]:
    hidden = package.names(r"ppt/slides/[^/]+\.xml", rb"[<:]sld\s[^>]*\bshow=.(0|false)")
    if not hidden:
        return []
    relations = package.read("ppt/_rels/presentation.xml.rels")
    parts = {each.get("Id"): posixpath.normpath(posixpath.join("/ppt", each.get("Target", ""))) for each in relations}
    slides = package.read("ppt/presentation.xml").iterfind("{*}sldIdLst/{*}sldId")
    # A slide has two attributes named "id", and the one with a namespace names its part.
    ids = [str(value) for slide in slides for key, value in slide.items() if str(key).endswith("}id")]
    return [parts.get(each, "")[1:] in hidden for each in ids]
