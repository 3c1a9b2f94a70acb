"""Cut a document's links. LibreOffice follows some, such as a slide's background, whatever it is told."""

import html
import re
from urllib.parse import unquote

from colpali_rag.reading.office.package import Package

_NOWHERE = "unlinked"
_HREF = re.compile(
    rb"""(<[^<>\s]+(?:\s+[^\s<>=]+\s*=\s*(?:"[^"<]*"|'[^'<]*'))*?\s+[^\s<>=]+:href\s*=\s*)("[^"<]*"|'[^'<]*')"""
)


def cut_links(package: Package) -> None:
    parts = package.parts
    inner = {part for name in parts for part in (name, name.rpartition("/")[0])}
    for name, data in parts.items():
        if name.lower().endswith(".rels") and b"TargetMode" in data.replace(b"\0", b""):
            _cut_external_targets(package, name)
        elif package.is_open_document and name.endswith(".xml"):
            parts[name] = _without_outer_hrefs(data, name[: name.rfind("/") + 1], inner)


def rtf_without_links(data: bytes) -> bytes:
    """Fields, such as INCLUDEPICTURE, keep only their last result."""
    return re.sub(rb"(\\\*\s*)?\\fldinst", rb"\\*\\unused", data)


def _cut_external_targets(package: Package, name: str) -> None:
    """Office Open XML lists every link of a part in one place."""
    with package.editing(name) as relations:
        for relation in relations.iter("{*}*"):
            if relation.get("TargetMode", "Internal") != "Internal":
                relation.set("Target", _NOWHERE)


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
