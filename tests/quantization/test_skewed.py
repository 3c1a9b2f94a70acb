"""A small version of `benchmarks.skewed`: default search must agree with exact search, with no call to `optimize`."""

import numpy as np
import pytest

from benchmarks import skewed
from colpali_rag import PageIndex
from colpali_rag.quantization.training import Codebooks
from colpali_rag.util.vectors import unit

RANDOM = np.random.default_rng(0)
TOPICS = unit(RANDOM.standard_normal((3000, 32), np.float32)).reshape(10, 300, 32)


def blurred(rows, by):
    return unit(rows + by * RANDOM.standard_normal(rows.shape, np.float32))


PAGES = [blurred(RANDOM.choice(TOPICS[number // 70], 40), 0.03) for number in range(700)]
QUERIES = [blurred(RANDOM.choice(PAGES[number], 8), 0.1) for number in range(0, 400, 10)]


def fill(index, documents):
    for start in range(0, len(documents), 5):
        index.add_vectors(str(start), [page for document in documents[start : start + 5] for page in document])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "compression"), list(zip(skewed.SKEWED, ["none", "balanced", "compact", "tiny", "none"], strict=True))
)
def test_default_search_agrees_with_exact_search(tmp_path, make, compression):
    with PageIndex(tmp_path, compression=compression) as index:
        fill(index, make(PAGES, 0.5))
        first, top, _ = skewed.agreement(index, QUERIES)
        assert first >= 0.97 and top >= 0.95
        assert index.info()["agreement"] >= 0.95


@pytest.mark.slow
def test_a_codebook_that_the_pages_have_left_behind_is_replaced(index, mocker):
    training = mocker.spy(Codebooks, "_train")
    fill(index, skewed.near_copies_first(PAGES, 0.5))
    assert training.call_count == 2 and index.count() < 1024
