"""Cut a document's links. LibreOffice follows some, such as a slide's background, whatever it is told."""

import html
import re
import shutil
import zipfile
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

from colpali_rag.errors import ReadError
from colpali_rag.reading.limits import Limits, past_limit
from colpali_rag.reading.office.formats import DAMAGED

_NOWHERE = "unlinked"
_HREF = re.compile(
    rb"""(<[^<>\s]+(?:\s+[^\s<>=]+\s*=\s*(?:"[^"<]*"|'[^'<]*'))*?\s+[^\s<>=]+:href\s*=\s*)("[^"<]*"|'[^'<]*')"""
)


def copy_unlinked(path: str, copy: Path, limits: Limits) -> None:
    with open(path, "rb") as file:
        head = file.read(5)
    if head.startswith(b"PK"):
        try:
            _copy_package(path, copy, limits)
        except (ReadError, OSError):
            raise
        except Exception:  # Each decompressor has its own exceptions.
            raise ReadError(DAMAGED) from None
    elif head == rb"{\rtf":  # Fields, such as INCLUDEPICTURE, keep only their last result.
        copy.write_bytes(re.sub(rb"(\\\*\s*)?\\fldinst", rb"\\*\\unused", Path(path).read_bytes()))
    else:
        shutil.copyfile(path, copy)


def _copy_package(path: str, copy: Path, limits: Limits) -> None:
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy, "w") as new:
        size = sum(member.file_size for member in old.infolist())
        if size > limits.max_bytes:
            raise ReadError(past_limit(f"It unpacks to {size:,} bytes", "max_bytes", limits.max_bytes))
        names = dict.fromkeys(old.namelist())
        inner = {part for name in names for part in (name, name.rpartition("/")[0])}
        for name in names:
            data = old.read(name)
            if name.lower().endswith(".rels") and b"TargetMode" in data.replace(b"\0", b""):
                data = _without_external_targets(data)
            elif "mimetype" in names and name.endswith(".xml"):
                data = _without_outer_hrefs(data, name[: name.rfind("/") + 1], inner)
            new.writestr(name, data)


def _without_external_targets(data: bytes) -> bytes:
    """Office Open XML lists every link of a part in one place."""
    relations = ElementTree.fromstring(data)
    for relation in relations.iter():
        if relation.get("TargetMode", "Internal") != "Internal":
            relation.set("Target", _NOWHERE)
    return bytes(ElementTree.tostring(relations, "utf-8"))


def _without_outer_hrefs(data: bytes, folder: str, inner: set[str]) -> bytes:
    """In OpenDocument, a link is any `href` that does not name a member of the ZIP."""

    def cut(match: re.Match[bytes]) -> bytes:
        target = unquote(html.unescape(match[2][1:-1].decode(errors="replace")))
        member = folder + target.removeprefix("./").rstrip("/")
        is_inner = target in ("", ".", "..") or target.startswith("#") or (member in inner and _is_plain(target))
        return match[0] if is_inner else match[1] + f'"../{_NOWHERE}"'.encode()

    return _HREF.sub(cut, data) if b":href" in data else data


def _is_plain(target: str) -> bool:
    return not re.search(r"^/|:|\.\.|\\", target)
