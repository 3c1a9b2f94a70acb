"""Ranges of names, for a database that can compare only numbers. They let `documents` read a page without the rest.

A name is cut into pieces of four bytes. Each gives one number: a hash of all that comes before it, and then the piece.
So names that agree up to a piece have numbers in one band, in the order of that piece. A hash that collides, or a name
that is longer than is indexed, only lets too many names through, and the caller compares the names themselves.
"""

import zlib

from colpali_rag.store.backends.conditions import AnyOf, Condition, InRange

FIELD = "order"
_PIECE_BYTES = 4
_BAND = 1 << 8 * _PIECE_BYTES
# With this many bands each number fits a float, which is what the bounds of a range are.
_BANDS = 1 << 21
_INDEXED_BYTES = 512


def order_numbers(name: str) -> list[int]:
    """These are stored format."""
    data = name.encode(errors="surrogatepass")[:_INDEXED_BYTES]
    numbers = []
    for at in range(0, len(data) + 1, _PIECE_BYTES):
        piece = data[at : at + _PIECE_BYTES].ljust(_PIECE_BYTES, b"\0")
        numbers.append(zlib.crc32(data[:at]) % _BANDS * _BAND + int.from_bytes(piece))
    return numbers


def names_between(low: str, high: str | None) -> Condition:
    """A condition that every name from `low` to `high` passes, and few others."""
    lows = order_numbers(low)
    highs = [_BAND] if high is None else order_numbers(high)

    # All those names agree up to the first piece in which the two bounds differ, where most lie strictly between.
    last = min(len(lows), len(highs)) - 1
    fork = next((at for at in range(last) if lows[at] != highs[at]), last)
    ranges = [InRange(FIELD, gt=lows[fork], lt=highs[fork])]

    # The others follow one of the bounds for some pieces more, and then leave it on the inner side.
    ranges += [InRange(FIELD, gt=number, lt=_band_start(number) + _BAND) for number in lows[fork + 1 :]]
    ranges += [InRange(FIELD, gte=_band_start(number), lt=number) for number in highs[fork + 1 :]]
    ranges += [InRange(FIELD, gte=end, lte=end) for end in (lows[-1], highs[-1])]
    return AnyOf(ranges)


def _band_start(number: int) -> int:
    return number - number % _BAND
