"""OpenDocument's names and lengths, and how a file of it is made to keep its saved text."""

import functools
import re

from lxml import etree

from colpali_rag.reading.office.package import Element, Package

_SPACES = {"fo": "xsl-fo-compatible", "svg": "svg-compatible", "draw": "drawing"}
_POINTS = {"pt": 1, "in": 72, "cm": 72 / 2.54, "mm": 72 / 25.4}
_RECOMPUTED = ["date", "time", "file-name", "bookmark-ref", "reference-ref", "sequence-ref", "note-ref"]
_RECOMPUTED += ["print-date", "print-time", "author-name", "author-initials"]


@functools.cache
def named(name: str) -> str:
    """A name such as "table:table", as lxml writes it."""
    prefix, local = name.split(":")
    return f"{{urn:oasis:names:tc:opendocument:xmlns:{_SPACES.get(prefix, prefix)}:1.0}}{local}"


def set_all(element: Element, attributes: dict[str, str | None]) -> Element:
    """None removes an attribute."""
    for name, value in attributes.items():
        if value is None:
            element.attrib.pop(named(name), "")
        else:
            element.set(named(name), value)
    return element


def child(parent: Element, name: str) -> Element:
    """The first of that name. One is added if there is none."""
    found = parent.find(named(name))
    return etree.SubElement(parent, named(name)) if found is None else found


def points(length: str | None) -> float:
    found = re.fullmatch(r"(-?\d*\.?\d+)(pt|in|cm|mm)", length or "")
    return float(found[1]) * _POINTS[found[2]] if found else 0


def keep_saved_values(package: Package) -> None:
    for name in package.names(r"(content|styles)\.xml"):
        with package.editing(name) as root:
            # Deleted text is kept apart from the body, so without that list each change is accepted.
            etree.strip_elements(root, named("text:tracked-changes"), named("table:tracked-changes"), with_tail=False)
            etree.strip_tags(root, *(named(f"text:{each}") for each in ("change", "change-start", "change-end")))

            # In a sheet's header, a field has only a stand-in for its value.
            fields = [named(f"text:{each}") for each in _RECOMPUTED]
            if name == "styles.xml" and b"spreadsheet" in package.parts["mimetype"]:
                etree.strip_elements(root, *fields, named("text:title"), with_tail=False)
            etree.strip_tags(root, *fields)

            for cell in root.iter(named("table:table-cell")):
                if cell.get(named("table:formula")) and cell.get(named("office:value-type")):
                    set_all(cell, {"table:formula": None})
