"""`max_per_document` gives the capped exact ranking, in a few engine queries whoever owns the top."""

import uuid
from collections import Counter
from contextlib import ExitStack, closing

import pytest
from qdrant_client import QdrantClient

from colpali_rag import PageIndex
from colpali_rag.search.caps import capped_ranking
from colpali_rag.store.models import RetrievedPage
from colpali_rag.store.selection import ALL_PAGES, Selection
from colpali_rag.types import Page
from tests.support.colours import ColourEncoder, vectors

RUNS = 16
RUN = 12


def cap_by_hand(ranking, k, cap, owner):
    seen = Counter()
    kept = []
    for each in ranking:
        seen[owner(each)] += 1
        if seen[owner(each)] <= cap:
            kept.append(each)
    return kept[:k]


@pytest.mark.slow
@pytest.mark.parametrize("k, cap", [(1, 1), (4, 1), (10, 3), (300, 2)])
@pytest.mark.parametrize(
    "sizes, most",
    [([1] * 500, 1), ([5000] + [1] * 500, 2), ([40] * 400, 4), ([9000] * 12, 5), ([2**n for n in range(14)], 5)],
    ids=["no repeats", "one huge", "many runs", "all huge", "doubling"],
)
def test_the_rounds_are_bounded(mocker, sizes, most, k, cap):
    page = Page("any", 1)
    ranking = [
        RetrievedPage(f"{at}/{n}", str(at), page, None, None) for at, size in enumerate(sizes) for n in range(size)
    ]
    mocker.patch.object(Selection, "capped", lambda _, kept: kept)

    def top(kept, depth, exact):
        allowed = (each for each in ranking if each.version not in kept or each.key in kept[each.version])
        return [each for each, _ in zip(allowed, range(depth), strict=False)]

    rank = mocker.Mock(side_effect=top)
    found = capped_ranking(rank, ALL_PAGES, ranking[:k], k, cap)
    assert found == cap_by_hand(ranking, k, cap, lambda each: each.version)
    assert 1 + rank.call_count <= most


@pytest.fixture(scope="module", params=["folder", "server", "milvus"])
def runs(request, tmp_path_factory):
    """Each document owns a run of the ranking for the query "7 word", by its vectors and by its text."""
    options = {"location": tmp_path_factory.mktemp("runs")}
    if request.param == "server":
        options = {**request.getfixturevalue("qdrant"), "collection": f"test-{uuid.uuid4().hex}"}
    cleanup = ExitStack()
    if request.param == "milvus":
        from tests.support.milvus import new_index_on

        options = cleanup.enter_context(new_index_on(request.getfixturevalue("milvus")))
    with cleanup, PageIndex(**options, model=ColourEncoder()) as index:
        for document in range(RUNS):
            ranks = range(document * RUN, (document + 1) * RUN)
            pages = [vectors(7)[:3] + (0.2 + rank / 200) * vectors(8)[:3] for rank in ranks]
            texts = ["word " + "filler " * (5 + rank) for rank in ranks]
            index.add_vectors(f"doc-{document}", pages, texts=texts)
        yield index
    if request.param == "server":
        with closing(
            QdrantClient(options["location"], api_key=options["api_key"], check_compatibility=False)
        ) as client:
            for suffix in ("", "__records", "__images"):
                client.delete_collection(options["collection"] + suffix)


@pytest.mark.slow
@pytest.mark.parametrize("mode, most", [("visual", 3), ("text", 3), ("hybrid", 8)])
@pytest.mark.parametrize("k, cap", [(2, 1), (14, 1), (30, 2), (100, 3)])
def test_every_mode_caps_the_exact_ranking(runs, mocker, mode, most, k, cap):
    ranking = runs.search("7 word", RUNS * RUN, mode=mode, exact=True)
    rankings = spy_on_rankings(runs, mocker)
    hits = runs.search("7 word", k, mode=mode, max_per_document=cap)
    expected = cap_by_hand(ranking, k, cap, lambda hit: hit.page.source)
    assert [hit.page.id for hit in hits] == [hit.page.id for hit in expected]
    assert rankings() <= most


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["visual", "text", "hybrid"])
def test_a_cap_that_is_not_reached_costs_nothing(runs, mocker, mode):
    rankings = spy_on_rankings(runs, mocker)
    plain = runs.search("7 word", 4, mode=mode)
    calls = rankings()
    assert [hit.score for hit in runs.search("7 word", 4, mode=mode, max_per_document=4)] == [h.score for h in plain]
    assert rankings() == 2 * calls


@pytest.mark.slow
def test_the_first_stage_is_asked_a_bounded_number_of_times(index, mocker):
    for document in range(40):
        ranks = range(document * 8, (document + 1) * 8)
        index.add_vectors(f"doc-{document}", [vectors(7)[:3] + (0.2 + rank / 300) * vectors(8)[:3] for rank in ranks])
    index.optimize()
    ranking = index.search("7", 320, exact=True)
    rankings = spy_on_rankings(index, mocker)
    hits = index.search("7", 30, max_per_document=1)
    expected = cap_by_hand(ranking, 30, 1, lambda hit: hit.page.source)
    assert [hit.page.id for hit in hits] == [hit.page.id for hit in expected]
    assert rankings() <= 14


def spy_on_rankings(index, mocker):
    """Returns a function that counts the rankings which the back end has made since."""
    spies = [mocker.spy(index._store._backend.pages, name) for name in ("best_by_maxsim", "best_by_sparse")]
    return lambda: sum(spy.call_count for spy in spies)
