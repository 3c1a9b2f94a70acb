"""For tests of input that is refused."""

import pytest

from colpali_rag import InputError

UNPRINTABLE = 10**5000


def nested(wrap, inner=1, depth=3000):
    for _ in range(depth):
        inner = wrap(inner)
    return inner


def refused(words, call, *args, **options):
    with pytest.raises(InputError, match=words) as caught:
        call(*args, **options)
    assert len(str(caught.value)) < 500
