from functools import partial

import numpy as np
import pytest

from colpali_rag.quantization.codebook import outline, outline_each
from colpali_rag.quantization.pooling import pool, pool_batch
from colpali_rag.util.arrays import NUMPY
from colpali_rag.util.vectors import unit


def page(seed):
    """Blank paper for the most part, and sixty words that are printed once each."""
    random = np.random.default_rng(seed)
    words = unit(random.standard_normal((60, 64)))
    paper = unit(random.standard_normal((4, 64)))[random.integers(4, size=1340)]
    rows = np.concatenate([words, paper + 0.02 * random.standard_normal(paper.shape)])
    return unit(random.permutation(rows)).astype(np.float32), words


@pytest.mark.parametrize("seed", range(3))
def test_pooling_keeps_the_rare_vectors(seed):
    vectors, words = page(seed)
    pooled = pool(vectors, 7)
    assert pooled.shape == (200, 64)
    assert np.allclose(np.linalg.norm(pooled, axis=1), 1, atol=1e-3)
    assert (words @ pooled.T).max(axis=1).min() > 0.99


def test_a_page_is_pooled_alike_alone_and_in_a_batch():
    pages = np.stack([page(seed)[0] for seed in range(3)])
    for alone, together in zip(pages, pool_batch(pages, NUMPY, 7), strict=True):
        assert np.allclose(pool(alone, 7), together, atol=1e-5)


def test_pages_of_mixed_lengths_get_their_own_outlines_in_order():
    lengths = [400] * 10 + [50, 400, 300, 300]
    pages = [page(seed)[0][:length] for seed, length in enumerate(lengths)]
    for vectors, together in zip(pages, outline_each(pages), strict=True):
        assert np.allclose(outline(vectors), together, atol=1e-5)


def test_a_page_of_one_vector_repeated_can_be_pooled():
    vectors = np.tile(page(0)[0][:1], (700, 1))
    assert np.allclose(pool(vectors, 7), vectors[:100], atol=1e-3)


@pytest.mark.slow
def test_torch_pools_as_numpy_does():
    torch = pytest.importorskip("torch")
    from colpali_rag.encoders.local.gpu.torch_arrays import reduced

    pages = np.stack([page(seed)[0] for seed in range(3)])
    whole = np.ones(pages.shape[:2], bool)
    padded = np.arange(1400) < np.array([[1400], [700], [30]])
    for mask in (whole, padded):
        found = reduced(torch.from_numpy(pages), torch.from_numpy(mask), partial(pool_batch, factor=7))
        for vectors, kept, by_torch in zip(pages, mask, found, strict=True):
            by_numpy = pool(vectors[kept], 7)
            assert by_torch.shape == by_numpy.shape
            assert (by_numpy @ by_torch.T).max(axis=1).min() > 0.99


def test_rounding_by_arithmetic_is_that_of_float16():
    random = np.random.default_rng(0)
    values = (random.uniform(-1, 1, 100_000) * 10.0 ** random.integers(-9, 1, 100_000)).astype(np.float32)
    assert np.array_equal(NUMPY.as_stored(values), values.astype(np.float16).astype(np.float32))


def test_pooled_vectors_stand_out_from_the_page_as_their_members_do():
    """A plain mean lies nearer to what all of a page's vectors share than any of them does."""
    random = np.random.default_rng(0)
    shared = unit(random.standard_normal((1, 64)))
    topics = unit(random.standard_normal((100, 64)))
    noise = unit(random.standard_normal((700, 64)))
    vectors = unit(shared + np.repeat(topics, 7, axis=0) + 0.7 * noise).astype(np.float32)
    plain = unit(vectors.reshape(100, 7, 64).mean(axis=1))
    members, means, pooled = (float((rows @ shared[0]).mean()) for rows in (vectors, plain, pool(vectors, 7)))
    assert pooled < members + 0.01 < means
    assert pooled > 0.8 * members
