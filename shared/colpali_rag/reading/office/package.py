"""A zipped Office file, held in memory so that its parts can be changed before LibreOffice sees them."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from lxml import etree

from colpali_rag.errors import ReadError
from colpali_rag.reading.limits import Limits, past_limit
from colpali_rag.reading.office.formats import DAMAGED

Element: TypeAlias = etree._Element


class Package:
    """The members of an Office Open XML or OpenDocument file, by name."""

    def __init__(self, path: str | Path, limits: Limits) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
                if size > limits.max_bytes:
                    raise ReadError(past_limit(f"It unpacks to {size:,} bytes", "max_bytes", limits.max_bytes))
                self.parts = {name: archive.read(name) for name in archive.namelist()}
        except (ReadError, OSError):
            raise
        except Exception:  # Each decompressor has its own exceptions.
            raise ReadError(DAMAGED) from None

    @property
    def is_open_document(self) -> bool:
        return "mimetype" in self.parts

    def names(self, pattern: str, holding: bytes = b"") -> list[str]:
        """The parts whose name fits one regular expression, and in whose bytes the other is found."""
        fitting = (name for name in self.parts if re.fullmatch(pattern, name, re.IGNORECASE))
        return [name for name in fitting if re.search(holding, self.parts[name])]

    def read(self, name: str) -> Element:
        try:
            return etree.fromstring(self.parts[name], etree.XMLParser(resolve_entities=False, huge_tree=True))
        except (KeyError, etree.XMLSyntaxError):
            raise ReadError(DAMAGED) from None

    @contextmanager
    def editing(self, name: str) -> Iterator[Element]:
        """lxml keeps each namespace's prefix. With others, as ElementTree gives, LibreOffice refuses some parts."""
        root = self.read(name)
        yield root
        self.parts[name] = etree.tostring(root, encoding="UTF-8", xml_declaration=True)

    def save(self, path: Path) -> None:
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in self.parts.items():
                archive.writestr(name, data)


def local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def attribute(element: Element, name: str) -> str:
    """In whichever namespace, since strict Office Open XML has others than the usual kind."""
    return next((str(value) for key, value in element.items() if str(key).rpartition("}")[2] == name), "")


def remove(element: Element) -> None:
    """The text that follows it goes too, so this is not for an element within a paragraph of OpenDocument."""
    parent = element.getparent()
    if parent is not None:
        parent.remove(element)
