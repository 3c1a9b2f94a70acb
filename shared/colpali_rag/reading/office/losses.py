"""Warn of what an Office file shows in its own program, and its pages will not."""

import html
import re
import shutil
import subprocess
import unicodedata
from pathlib import Path

from colpali_rag.reading.office.package import Package

_BODY = r"content\.xml|word/(document|header|footer|footnotes|endnotes)\d*\.xml|ppt/slides/[^/]+\.xml"
_COMMENTS = r"word/comments\.xml|ppt/comments/[^/]+\.xml"
_AGAIN = "then delete the document and add it again."


def losses(package: Package, program: str) -> list[str]:
    """`program` is the path of LibreOffice."""
    warnings = []
    has_comments = package.names(_COMMENTS, rb":(comment|cm)\s") or package.names(_BODY, rb":annotation[\s>]")
    if has_comments:
        warnings.append("Its comments are not on its pages, and were not indexed.")
    if _has_notes(package):
        warnings.append("Its speaker notes are not on its slides, and were not indexed.")
    if _has_equations(package) and not _has_math(program):
        warnings.append(f"Its equations are missing. Install LibreOffice Math (libreoffice-math), {_AGAIN}")
    if scripts := _scripts_without_font(package):
        warnings.append(
            f"No installed font has its {', '.join(scripts)} letters, so they are drawn as empty boxes. Install one "
            f"(fonts-noto-core, fonts-noto-cjk), {_AGAIN}"
        )
    return warnings


def recalculated(package: Package) -> list[str]:
    """For a workbook whose formulas could not be replaced by their saved values before LibreOffice read it."""
    if package.names(r"content\.xml", rb'table:formula="[^"]*\b(TODAY|NOW|RAND|RANDBETWEEN)\('):
        return ["Its formulas that use today's date or random numbers were worked out anew, and are not as saved."]
    return []


def _has_notes(package: Package) -> bool:
    """A page of notes has the slide's number on it even when nobody wrote any."""
    for name in package.names(r"ppt/notesSlides/[^/]+\.xml"):
        for shape in package.read(name).iter("{*}sp"):
            is_body = shape.find(".//{*}ph[@type='body']") is not None
            if is_body and any(text.text for text in shape.iter("{*}t")):
                return True
    pages = (
        page for name in package.names(r"content\.xml", rb":notes\b") for page in package.read(name).iter("{*}notes")
    )
    return any("".join(map(str, page.itertext())).strip() for page in pages)


def _has_equations(package: Package) -> bool:
    embedded = package.names(r"META-INF/manifest\.xml", rb"opendocument\.formula")
    return bool(embedded or package.names(r"word/.*\.xml", rb":oMath[\s>]"))


def _has_math(program: str) -> bool:
    home = Path(program).resolve().parents[1]
    return any((home / folder / "registry" / "math.xcd").exists() for folder in ("share", "Resources"))


def _scripts_without_font(package: Package) -> list[str]:
    """Windows and macOS have no fontconfig to ask, and come with fonts for most scripts."""
    texts = (text for name in package.names(_BODY) for text in re.findall(rb">([^<]+)", package.parts[name]))
    used = set(html.unescape(b"".join(texts).decode(errors="ignore")))
    letters = {letter for letter in used if letter.isalpha() and not letter.isascii()}
    lister = shutil.which("fc-list")
    if not (letters and lister):
        return []

    listed = subprocess.run([lister, "--format", "%{charset} "], capture_output=True, text=True).stdout
    ranges = [[int(end, 16) for end in each.split("-")] for each in set(listed.split())]
    missing = (letter for letter in letters if not any(ends[0] <= ord(letter) <= ends[-1] for ends in ranges))
    names = {unicodedata.name(letter, "unnamed").split()[0] for letter in missing}
    return sorted(name if name == "CJK" else name.title() for name in names)
