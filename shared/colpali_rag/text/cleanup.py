"""Undo what typesetting did to a page's text, as far as the string alone shows it.

Stored word weights depend on these rules: changing them changes the index format.
"""

import re

# The one version that is the same in every Python.
from unicodedata import ucd_3_2_0 as unicode

SOFT_HYPHEN = "\xad"

# Pictographs and punctuation are left out, so that these match letters only.
KANA = r"\u3041-\u3096\u30a1-\u30fa\u30fc-\u30ff"
HAN = r"\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"


def one_or_more(letters: str) -> str:
    """Like `+`, but `re` skips ahead quickly only to a pattern that opens with a plain set."""
    return f"{letters}{letters}*"


_UNMAPPED = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd\U000f0000-\U0010ffff]")
_GLYPH_NUMBER = re.compile(r"\(cid:(\d{1,5})\)")
_LEADER = re.compile(rf"({_UNMAPPED.pattern})\1{{3,}}")
_CHUNK = re.compile(r"[^ \t\n\r]+")
# Common English, as it reads when a TrueType font's glyph numbers are taken for letters.
_SHIFTED = re.compile("WKH|DQG|LQJ|WLRQ|IRU|ZLWK|WKDW|HQW|DUH|WHU")

_SHAPES = re.compile(one_or_more(r"[\ufb00-\ufdff\ufe70-\ufefc]"))
_TEX_LIGATURES = {"\x1b": "ff", "\x1c": "fi", "\x1d": "fl", "\x1e": "ffi", "\x1f": "ffl"}
_TEX_LIGATURE = re.compile(r"[\x1b-\x1f](?=[a-z])|(?<=[a-z])\x1b")
# Acute, grave, diaeresis, circumflex, tilde, cedilla, caron, breve, ring and double acute.
_ACCENTS = dict(
    zip(
        "\xb4`\xa8\u02c6\u02dc\xb8\u02c7\u02d8\u02da\u02dd",
        "\u0301\u0300\u0308\u0302\u0303\u0327\u030c\u0306\u030a\u030b",
        strict=True,
    )
)
# The first two also serve as apostrophes and quotes, so they count only where an accent is likely.
_LOOSE_ACCENT = re.compile(
    r"\xb4(?:[aeiouy\u0131AEIOUcnz]|s(?=[a-z]))"
    r"|`(?:(?<=[A-Za-z]`)[aeiou\u0131]|[aA](?= )(?![^\n]{0,200}[`']))"
    r"|[\xa8\u02c6\u02dc\xb8\u02c7\u02d8\u02da\u02dd][A-Za-z\u0131]"
)

# PDFium puts U+FFFE or U+0002 for a hyphen and the line end after it.
_BREAK = re.compile(r"[-\u2010\u2011\xad\ufffe\x02](?:(?<=[\ufffe\x02])|[ \t]*\n[ \t]*)")
_HEAD = re.compile(r"(?<!\w)\w+\Z")
_TAIL = re.compile(r"\w+")
_LONGEST_WORD = 40
_NEARBY = 4000  # Characters. Searching all of a huge text at each break would take minutes.
_ENDING = re.compile(r"(?:[ts]ion(?:al)?|ment|ing|it(?:y|ie)|[nt]?[ae]nce|tive|ture|ness|ly|t?e[dr])s?")

_GAP = re.compile(rf"(?<=[{KANA}{HAN}]) (?=[{KANA}{HAN}])")
_FEWEST_LETTERS = 25  # A scan often carries a stamp or a page number as its only text.
_LONE_PARTICLE = re.compile(" [はをがのにでと的了] ")


def lacks_text(text: str) -> bool:
    return len(text) < _FEWEST_LETTERS or is_garbled(text)


def is_garbled(text: str) -> bool:
    """Whether most of the text is glyph numbers, which a font with no Unicode map gives."""
    if len(_SHIFTED.findall(text)) > max(len(text) / 60, 2) and len(set(_SHIFTED.findall(text))) > 2:
        return True
    text = _GLYPH_NUMBER.sub(lambda found: chr(0xE000 + int(found[1]) % 0x1000), text)
    if len(_UNMAPPED.findall(text)) <= max(len(text) / 40, 2):
        return False
    chunks = _CHUNK.findall(_LEADER.sub(" ", text))
    # An unmapped sign before a word is only a bullet or a tick box.
    spoilt = sum(len(chunk) for chunk in chunks if _UNMAPPED.search(chunk, 1))
    return spoilt >= 0.7 * sum(map(len, chunks))


def clean(text: str) -> str:
    """Return the text as a reader would type it, or nothing if it is garbled."""
    if is_garbled(text):
        return ""
    text = text.replace("\r\n", "\n").replace("\0", "")
    if re.search("\x1c[a-z]", text):  # No TeX page with ligatures lacks "fi".
        text = _TEX_LIGATURE.sub(lambda found: _TEX_LIGATURES[found[0]], text)

    if not text.isascii():
        text = _SHAPES.sub(lambda found: unicode.normalize("NFKC", found[0]), text)
        text = text.replace("c\xb8", "ç").replace("C\xb8", "Ç")
    if _LONE_PARTICLE.search(text):
        # Only OCR spaces these out. Other gaps may part a table's cells.
        text = "\n".join(_GAP.sub("", line) if _LONE_PARTICLE.search(line) else line for line in text.split("\n"))
    if any(accent in text for accent in _ACCENTS):
        text = _LOOSE_ACCENT.sub(_accented, text)
    lower = text.lower()
    return _BREAK.sub(lambda found: _joint(found, lower), text).strip()


def _accented(found: re.Match[str]) -> str:
    letter = found[0][1].replace("\u0131", "i")
    composed = unicode.normalize("NFC", letter + _ACCENTS[found[0][0]])
    return composed if len(composed) == 1 else found[0]


def _joint(found: re.Match[str], page: str) -> str:
    """What joins the halves of a broken word: nothing, a hyphen, or a soft hyphen if it could be either."""
    text = found.string
    head = _HEAD.search(text[max(found.start() - _LONGEST_WORD, 0) : found.start()])
    tail = _TAIL.match(text, found.end(), found.end() + _LONGEST_WORD)
    if not head or not tail:
        return found[0].replace("\ufffe", "-\n").replace("\x02", "")
    if head[0][-1].isdigit() or tail[0][0].isdigit() or (head[0][-1].islower() and tail[0][0].isupper()):
        return "-"

    nearby = page[max(found.start() - _NEARBY, 0) : found.end() + _NEARBY]
    if f"{head[0]}-{tail[0]}".lower() in nearby:
        return "-"
    if f"{head[0]}{tail[0]}".lower() in nearby or _ENDING.fullmatch(tail[0]):
        return ""
    return SOFT_HYPHEN
