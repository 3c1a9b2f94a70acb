"""A page of `documents` reads few records, and is the same as a slice of the whole list."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colpali_rag.store import payloads
from colpali_rag.store.backends.base import Point
from colpali_rag.store.catalog.ordering import FIELD, names_between, order_numbers
from colpali_rag.store.models import DocumentRecord
from tests.support.colours import vectors
from tests.support.memory_backend import passes

NAMES = st.builds(str.__add__, st.sampled_from(["", "/data/", "x" * 510]), st.text("ab/\0\u00e9\U0001f600", max_size=9))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(NAMES, min_size=3, max_size=3).map(sorted))
def test_every_name_between_two_others_passes(names):
    low, name, high = names
    point = Point("id", {FIELD: order_numbers(name)})
    assert passes(point, names_between(low, high)) and passes(point, names_between(low, None))


def put_records(index, names):
    records = [DocumentRecord(name, f"v{at}", content="c", pages=1) for at, name in enumerate(names)]
    index._store._backend.catalog.upsert([payloads.document_point(record) for record in records])


def walk(index, limit, where=None):
    listed = []
    while page := index.documents(where, limit=limit, after=listed[-1].source if listed else None):
        assert len(page) <= limit
        listed += page
    return listed


@pytest.mark.slow
def test_pages_of_any_size_add_up_to_the_whole_list(opener):
    index = opener()
    names = [f"{folder}{number}" for folder in ("/data/a/", "/data/ab/", "\u00c5", "z" * 600) for number in range(25)]
    put_records(index, names)
    index._store.documents.begin(DocumentRecord("/data/a/unfinished", "hidden"))
    for limit in (7, 60, 500):
        assert [document.source for document in walk(index, limit)] == sorted(names)


@pytest.mark.slow
def test_a_filter_that_many_pages_pass_is_paged_too(opener):
    index = opener()
    for key, name in enumerate("fedcba"):
        index.add_vectors(name, [vectors(key, 1)] * (250 if name == "a" else 4), metadata={"kept": name not in "cd"})
    assert [document.source for document in walk(index, 1, {"kept": True})] == list("abef")


@pytest.mark.parametrize("after", [None, "/data/reports/1500.pdf"])
def test_a_page_reads_a_small_part_of_the_records(index, mocker, after):
    put_records(index, [f"/data/reports/{number:04}.pdf" for number in range(3000)])
    read = mocker.spy(payloads, "value_of")
    listed = index.documents(limit=10, after=after)
    assert listed[0].source == ("/data/reports/1501.pdf" if after else "/data/reports/0000.pdf")
    assert len(listed) == 10 and read.call_count < 300
