import numpy as np
import pytest

from colpali_rag import InputError
from colpali_rag.util.vectors import unit
from tests.support.colours import picture, vectors


@pytest.mark.slow
def test_scans_do_not_sink_for_lack_of_text(index):
    """Every query's words are on many other pages, and half the right pages have no text."""
    random = np.random.default_rng(0)
    pages = [unit(vectors(key) + 0.2 * random.standard_normal((6, 16))) for key in range(60)]
    texts = [f"{'annual report ' * (1 + key % 5)} on the subject w{key}" * (key % 2) for key in range(60)]
    index.add_vectors("a", pages, texts=texts)
    found = [hits[0].page.number - 1 for hits in index.search_many([f"report w{k}" for k in range(60)], mode="hybrid")]
    assert found == list(range(60))


@pytest.mark.slow
def test_text_finds_what_the_image_does_not(index):
    texts = ["minutes of the annual general meeting"] * 9 + ["invoices for the gearbox XKQ, paid in full"]
    index.add_vectors("a", [vectors(5)] * 10, texts=texts)
    assert [hit.page.number for hit in index.search("Invoice", mode="text")] == [10]
    assert index.search("xkq", mode="hybrid")[0].page.number == 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        (picture(1), {"mode": "text"}, "needs a text query"),
        ("a", {"mode": "fuzzy"}, "mode must be"),
        ("a", {"k": 0}, "k must be"),
        ("", {}, "empty"),
        (np.ones((2, 5)), {}, "5 dimensions, but the index has 16"),
    ],
)
def test_a_wrong_call_is_explained(index, query, options, message):
    index.add_vectors("a", [vectors(1)])
    with pytest.raises(InputError, match=message):
        index.search(query, **options)
