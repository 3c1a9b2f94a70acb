"""The candidate stage, and the codebook that it needs."""

import signal
import subprocess
import sys

import numpy as np
import pytest

from colpali_rag import PageIndex
from colpali_rag.quantization import recall
from colpali_rag.quantization.codebook import Codebook
from colpali_rag.quantization.pooling import pool
from colpali_rag.store.pages import Pages
from colpali_rag.store.selection import ALL_PAGES
from colpali_rag.util.vectors import unit
from tests.support import ROOT
from tests.support.effort import spy_on_rescoring

VOCABULARY = unit(np.random.default_rng(0).standard_normal((600, 32)))


def page(key):
    """Twelve of the vocabulary's words, a little blurred."""
    random = np.random.default_rng(key)
    return unit(VOCABULARY[random.choice(600, 12)] + 0.03 * random.standard_normal((12, 32)))


def grow(index, start, stop, **options):
    index.add_vectors(f"from-{start}", map(page, range(start, stop)), **options)


def finds_its_pages(index, keys=range(3, 1100, 90)):
    return all(index.search(page(key)[:5], 1)[0].score > 0.995 for key in keys)


@pytest.mark.slow
def test_few_pages_are_rescored_and_the_exact_top_is_found(index, mocker):
    grow(index, 0, 1100)
    grow(index, 1100, 1107, metadata={"rare": True})
    pages_scored = spy_on_rescoring(mocker)
    shared = 0
    for key in range(40):
        query = page(key)[:5]
        fast = {hit.page.id for hit in index.search(query, 5)}
        shared += len(fast & {hit.page.id for hit in index.search(query, 5, exact=True)})
    assert pages_scored() < 200
    assert shared >= 0.95 * 5 * 40
    assert len(index.search(page(0), 7, where={"rare": True})) == 7
    assert len(index.search(page(0), 500)) == 500


@pytest.mark.own_folder
@pytest.mark.slow
def test_searches_are_right_at_every_step_of_a_retraining(index, tmp_path, mocker):
    grow(index, 0, 1000)
    first, set_codes, steps = index._codebooks.live[0].generation, Pages.set_codes, []
    with PageIndex(tmp_path / "index") as reader:

        def checked(*args):
            set_codes(*args)
            steps.append(finds_its_pages(reader, [len(steps) * 14]))

        mocker.patch.object(Pages, "set_codes", checked)
        grow(index, 1000, 1100)
        assert len(steps) > 50 and all(steps) and finds_its_pages(reader)
        assert [book.generation for book in reader._codebooks.live] != [first]


KILLED = """
import os, sys
from colpali_rag import PageIndex
from colpali_rag.store.pages import Pages
from tests.quantization.test_training import grow

index, calls, set_codes = PageIndex(sys.argv[1]), iter(range(999)), Pages.set_codes
grow(index, 0, 1000)
Pages.set_codes = lambda *a: os.kill(os.getpid(), 9) if next(calls) == int(sys.argv[2]) else set_codes(*a)
grow(index, 1000, 1100)
"""


@pytest.mark.slow
def test_a_kill_in_the_middle_of_a_retraining(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path, "30"], cwd=ROOT).returncode == -signal.SIGKILL
    with PageIndex(tmp_path) as index:
        assert finds_its_pages(index) and len(index._codebooks.live) == 2
        index.optimize()
        (book,) = index._codebooks.refresh()
        assert finds_its_pages(index) and not index._store.pages.count(ALL_PAGES.not_coded_by([book.generation]))


@pytest.mark.slow
def test_a_first_long_add_trains_before_it_ends(index, mocker):
    train = mocker.spy(Codebook, "train")
    grow(index, 0, 500)
    assert train.call_args.args[-1] < 300
    assert index.info()["agreement"] >= 0.95


@pytest.mark.slow
def test_a_large_index_is_judged_on_a_sample(index, mocker):
    mocker.patch("colpali_rag.quantization.recall._MOST_PAGES", 150)
    searches = mocker.spy(recall, "best_pages")
    grow(index, 0, 260)
    assert index._store.pages.count(searches.call_args.args[2]) == 150
    assert index.info()["agreement"] >= 0.95


@pytest.mark.slow
def test_training_reads_the_store_when_the_temporary_folder_is_full(index, mocker):
    mocker.patch("colpali_rag.quantization.vector_cache.np.save", side_effect=OSError("No space left on device"))
    grow(index, 0, 260)
    assert index.info()["agreement"] >= 0.95 and finds_its_pages(index, [3, 200])


def test_pooling_keeps_the_rare_vectors():
    paper = unit(VOCABULARY[0] + 0.02 * np.random.default_rng(1).standard_normal((660, 32)))
    words = VOCABULARY[1:41]
    pooled = pool(np.concatenate([paper, words]).astype(np.float32), 7)
    assert len(pooled) == 100 and (words @ pooled.T).max(axis=1).min() > 0.99
