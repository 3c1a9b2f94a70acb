"""The search terms of amounts, dates and codes, which are the same however each is written.

Stored word weights depend on these rules: changing them changes the index format.
"""

import re

_PIECE = re.compile(r"[0-9]+|[^-0-9.,/:'_]+")
_AMOUNT = re.compile(
    r"(?P<whole>[1-9]\d{0,2}(?P<group>[,.'])(?:\d{2,3}(?P=group))*\d{3}|\d+)(?:(?!(?P=group))[.,](?P<part>\d+))?"
)
_NUMBER = re.compile(r"\d+(?:[.,']\d+)*")
_SPACED_AMOUNT = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?: \d{3}){1,4}[.,]\d\d(?!\d)")
_YEAR_FIRST = re.compile(r"(\d{4})([-./])(\d\d?)\2(\d\d?)(?:t\d.*)?")
_YEAR_LAST = re.compile(r"(\d\d?)([-./])(\d\d?)\2(\d{4})")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"({'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY = r"(\d\d?)(?:st|nd|rd|th|\.)?"
_NAMED_DATE = re.compile(rf"\b(?:{_MONTH} {_DAY}|{_DAY}[ -]{_MONTH}),?[ -]\Z")
_YEAR = re.compile(r"(?:19|20)\d\d(?!\d)")
_EASTERN_DATE = re.compile(r" ?[年년] ?(\d\d?) ?[月월] ?(\d\d?)")
# Digits. Telephone and account numbers are often typed without their dashes.
_LONG_NUMBER = 7


def figure_terms(word: str) -> list[str]:
    """The terms of one word that has a digit in it."""
    if word.isdigit():
        bare = word.lstrip("0")
        return [word, bare] if bare and bare != word else [word]
    if amount := _AMOUNT.fullmatch(word):
        return _amount(amount)

    pieces = _PIECE.findall(word)
    terms = [*pieces, "-".join(pieces), *_numeric_dates(word)]
    terms += [piece.lstrip("0") for piece in pieces if piece[0] == "0"]
    terms += re.split("[-/_:]", word) if len(pieces) > 2 else []
    joined = "".join(pieces)
    if len(joined) >= _LONG_NUMBER and joined.isdigit():
        terms.append(joined)

    for number in _NUMBER.findall(word):  # As in "EUR1,234.50" or "2.5-3.5".
        if amount := _AMOUNT.fullmatch(number):
            terms += _amount(amount)
    # "AB12" within "AB12-7" must give the term that it gives alone.
    return list(dict.fromkeys(term if _NUMBER.fullmatch(term) else "-".join(_PIECE.findall(term)) for term in terms))


def phrase_terms(text: str) -> list[str]:
    """The terms of amounts and dates that are written as several words."""
    terms = []
    for spaced in _SPACED_AMOUNT.findall(text):
        terms += figure_terms(spaced.replace(" ", ""))
    for year in _YEAR.finditer(text):
        if named := _NAMED_DATE.search(text, max(year.start() - 18, 0), year.start()):
            month = _MONTHS.index(named[1] or named[4]) + 1
            terms.append(_date(year[0], str(month), named[2] or named[3]))
        elif eastern := _EASTERN_DATE.match(text, year.end()):
            terms.append(_date(year[0], eastern[1], eastern[2]))
    return terms


def _amount(found: re.Match[str]) -> list[str]:
    whole, group, part = found.groups()
    if group:
        whole = whole.replace(group, "")
    if not part:
        # "1.234" may be a little over one.
        return [whole, found[0]] if group == "." else [whole]

    terms = [f"{whole}.{part}"]
    if part.endswith("0"):
        terms.append(f"{whole}.{part.rstrip('0')}".rstrip("."))
    if len(whole) > 2 and whole not in terms:
        terms.append(whole)
    return terms


def _numeric_dates(word: str) -> list[str]:
    if found := _YEAR_FIRST.fullmatch(word):
        return [_date(found[1], found[3], found[4])]
    if found := _YEAR_LAST.fullmatch(word):
        first, mark, second, year = found.groups()
        # With dots the day always comes first. Otherwise it depends on the country.
        orders = [(second, first)] if mark == "." else [(second, first), (first, second)]
        return [_date(year, month, day) for month, day in orders if int(month) <= 12]
    return []


def _date(year: str, month: str, day: str) -> str:
    return f"date-{year}-{int(month)}-{int(day)}"
