"""Cut a page's text, or a query, into the terms that text search matches.

Stored word weights depend on these rules: changing them changes the index format.
"""

import functools
import operator
import re
from typing import NamedTuple

# The one version that is the same in every Python.
from unicodedata import ucd_3_2_0 as unicode

from colpali_rag.text.cleanup import HAN, KANA, SOFT_HYPHEN, clean, one_or_more
from colpali_rag.text.numbers import figure_terms, phrase_terms

# Thai, Lao, Myanmar and Khmer have no spaces, and Korean joins particles to its words.
_UNSPACED = rf"[{KANA}{HAN}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\uac00-\ud7a3]"
_RUN = re.compile(rf"{one_or_more(_UNSPACED)}(?:[ \n\xad]{{1,2}}{_UNSPACED}+)*")
_LONE_HAN = re.compile(rf"(?<![{HAN}])[{HAN}](?![{HAN}])")
_RIGHT_TO_LEFT = re.compile(one_or_more(r"[\u05d0-\u05ea\u0620-\u06d3]"))
_FOREIGN = re.compile(one_or_more(r"[^\x00-\x7f]"))
_GROUPING_SPACE = re.compile(r"[\xa0\u2009\u202f](?<=[0-9].)(?=[0-9]{3}(?![0-9]))")
# By now, all that is not ASCII is a letter or a mark.
_LETTER = r"[^\x00-/:-`{-\x7f]"
_WORD = re.compile(rf"{_LETTER}+(?:[-.,/:'_]{_LETTER}+)*")
_DIGIT = re.compile("[0-9]")
_PARTS = re.compile("[^-.,/:'_]+")
_PUNCTUATION = re.compile("[.,/:'_]")

# Loose accents, joiners, direction marks, variation selectors, and the optional signs of Hebrew and Arabic.
_IGNORED = re.compile(
    r"[\u0300-\u036f\u200c-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff\U000e0100-\U000e01ef"
    r"\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0610-\u061a\u061c\u0640\u064b-\u065f\u0670]"
)
_NEWER_SIGNS = re.compile(r"[\u2000-\u2bff\u2e00-\u2e7f\ufe10-\ufe1f\U0001f000-\U0001ffff]")
_CYRILLIC = "\u0400"
_SAME = {
    SOFT_HYPHEN: SOFT_HYPHEN,
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"),
    **dict.fromkeys("\u2019\u02bc", "'"),
    # Arabic's separators, and the letters that its writers, or Persian keyboards, use for each other.
    "\u066b": ".",
    "\u066c": ",",
    **dict.fromkeys("\u0622\u0623\u0625\u0671", "\u0627"),
    **dict.fromkeys("\u0649\u06cc", "\u064a"),
    "\u06a9": "\u0643",
}


class Terms(NamedTuple):
    words: list[str]
    figures: list[str]  # Of numbers, dates and codes.
    # Compounds written as one word, and the halves of a word that may be two.
    guesses: list[str]


def page_terms(text: str) -> Terms:
    terms, runs = _cut(text)
    for run in runs:
        letters = _letters(run)
        terms.words.extend(map(operator.add, letters, letters[1:]))
        terms.guesses.extend(letters)
    return terms


def query_terms(text: str) -> Terms:
    terms, runs = _cut(text)
    for run in runs:
        letters = _letters(run)
        terms.words.extend(map(operator.add, letters, letters[1:]))
        # A single character matches too much, unless it is a word.
        terms.words.extend(word for word in run.split() if len(word) == 1)
        terms.guesses.extend(_LONE_HAN.findall(run))
    # The letter of "B7" would match every "B4".
    return terms._replace(figures=[term for term in terms.figures if len(term) > 1 or term.isdigit()])


def _letters(run: str) -> str:
    """OCR and line ends put gaps within words."""
    return "".join(run.replace(SOFT_HYPHEN, "").split())


def _cut(text: str) -> tuple[Terms, list[str]]:
    """Return the terms of the scripts that space their words, and the runs of the others."""
    text = _folded(clean(text))
    terms = Terms([], phrase_terms(text), [])
    runs = []
    if not text.isascii():
        runs = _RUN.findall(text)
        text = _RUN.sub(" ", text) if runs else text
        text = _RIGHT_TO_LEFT.sub(_either_way, text)

    for chunk in text.split():
        if chunk.isalpha():
            # Most are, and need no pattern.
            terms.words.append(chunk)
            continue
        for word in _WORD.findall(chunk):
            if word.isalpha():
                terms.words.append(word)
            else:
                _add_compound(word, terms)
    return terms, runs


def _either_way(found: re.Match[str]) -> str:
    """Text from a PDF may have a word backwards. Only a short one is likely to spell another that way."""
    word = found[0]
    return min(word, word[::-1]) if len(word) > 3 else word


def _add_compound(word: str, terms: Terms) -> None:
    if SOFT_HYPHEN in word:
        terms.guesses.extend(
            half for part in _PARTS.findall(word) if SOFT_HYPHEN in part for half in part.split(SOFT_HYPHEN)
        )
        word = word.replace(SOFT_HYPHEN, "")
    if _DIGIT.search(word):
        terms.figures.extend(figure_terms(word))
        return
    terms.words.extend(_PARTS.findall(word))
    terms.guesses.extend(part.replace("-", "") for part in _PUNCTUATION.split(word) if "-" in part)


def _folded(text: str) -> str:
    if not text.isascii():
        text = "\n".join(line if line.isascii() else _folded_signs(line) for line in text.split("\n"))
    return text.encode().lower().decode()  # Bytes, to change only ASCII.


def _folded_signs(line: str) -> str:
    line = _GROUPING_SPACE.sub("'", line)
    line = _FOREIGN.sub(lambda found: "".join(map(_set_apart, found[0])), line)
    line = unicode.normalize("NFKC", line)
    return _FOREIGN.sub(lambda found: "".join(map(_plain, found[0])), line)


@functools.lru_cache(maxsize=16384)
def _set_apart(sign: str) -> str:
    """Keep a trademark sign, a footnote's number or a fraction from becoming part of the word before it."""
    category = unicode.category(sign)
    if sign in "™℠" or category == "Cs":
        return " "
    is_raised = category == "No" and not unicode.decomposition(sign).startswith("<sub>")
    return f" {sign} " if is_raised or category == "So" else sign


@functools.lru_cache(maxsize=16384)
def _plain(sign: str) -> str:
    if sign in _SAME:
        return _SAME[sign]
    if _IGNORED.match(sign):
        return ""

    category = unicode.category(sign)
    if category == "Nd":
        return str(unicode.digit(sign, 0))
    if category == "Cn":
        return " " if _NEWER_SIGNS.match(sign) else sign

    base = unicode.normalize("NFD", sign)[0]
    if base < _CYRILLIC or sign in "Ёё":  # People leave accents out when they type.
        sign = base
    return sign.casefold() if category[0] in "LMN" else " "
