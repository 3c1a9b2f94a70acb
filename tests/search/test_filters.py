"""`where=`. The contract tests have the table of its operators."""

import random
import unicodedata
from datetime import date

import numpy as np
import pytest

from colpali_rag import PageIndex
from colpali_rag.util.metadata import check_metadata
from tests.support.colours import vectors
from tests.support.refusals import UNPRINTABLE, nested, refused

DAY = "2024-03-01"
NUMBERS = [-1e18, -2.5, 0, 1, 2, 2.5, 2**53]
VALUES = [*NUMBERS, "", "1", 'a"b\\', "Å", True, False]


def test_what_is_too_large_or_of_the_wrong_kind_is_refused(library):
    for words, where in [
        ("16 deep", nested(lambda inner: {"$and": [inner]})),
        ("16 deep", nested(lambda inner: {"$not": inner})),
        ("16 deep", {"a": nested(lambda inner: {"$not": inner})}),
        ("dictionary", nested(lambda inner: [inner])),
        ("takes a list", {"$or": nested(lambda inner: {"a": inner})}),
        ("compares with", {"a": nested(lambda inner: [inner])}),
        ("250,000 values", {"a": {"$in": [1] * 250_001}}),
        ("10,000 conditions", {"$or": [{"a": 1}] * 10_001}),
        ("10,000 conditions", nested(lambda inner: {"$or": [inner] * 10}, {"a": 1}, 12)),
        ("64-bit", {"a": {"$gt": 10**400}}),
        ("64-bit", {"a": UNPRINTABLE}),
        ("takes a list", {"a": {"$in": UNPRINTABLE}}),
        ("Unknown", {UNPRINTABLE: 1}),
        ("compares with", {"a": {"$gt": np.timedelta64(1, "ns")}}),
        ("compares with", {"a": np.datetime64("NaT", "ns")}),
        ("compares with", {"a": np.bytes_(b"x")}),
    ]:
        refused(words, library.search, "4", where=where)
    assert len(library.search("4", 9, where={"year": {"$in": list(range(20_000))}})) == 7


def test_numpy_and_pandas_dates_in_a_filter(index):
    index.add_vectors("a", [vectors(1)], metadata={"day": DAY})
    for day in (date(2024, 3, 1), *(np.datetime64(DAY, unit) for unit in ("D", "s", "ns"))):
        assert index.search("1", where={"day": {"$gte": day}}) and not index.search("1", where={"day": {"$gt": day}})
    pandas = pytest.importorskip("pandas")
    assert index.search("1", where={"day": {"$lte": pandas.Timestamp(DAY)}})
    for value in (pandas.NaT, pandas.NA, pandas.Timedelta(1)):
        refused("compares with", index.search, "1", where={"day": value})
        refused("cannot be stored", check_metadata, {"day": value})


@pytest.mark.slow
@pytest.mark.parametrize(("stored", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_filters_match_either_unicode_form(index, stored, typed):
    name, key = (unicodedata.normalize(stored, text) for text in ("Fährplan.pdf", "Größe"))
    index.add_vectors(name, [vectors(1)], metadata={key: 3})
    assert index.documents()[0].metadata == {key: 3}
    name, key = (unicodedata.normalize(typed, text) for text in (name, key))
    for where in ({"file_name": name}, {key: 3}, {key: {"$gt": 2}}, {key: {"$ne": None}}):
        assert index.search("1", where=where), where


def random_filter(chance, depth=3):
    kind = chance.choice(["$and", "$or", "$not", None, None]) if depth else None
    if kind == "$not":
        return {kind: random_filter(chance, depth - 1)}
    if kind:
        return {kind: [random_filter(chance, depth - 1) for _ in range(2)]}
    tests = [
        {chance.choice(["$eq", "$ne"]): chance.choice([*VALUES, None])},
        {chance.choice(["$in", "$nin"]): chance.sample(VALUES, 3)},
        {chance.choice(["$gt", "$gte", "$lt", "$lte"]): chance.choice(NUMBERS)},
        {"$gt": chance.choice(NUMBERS), "$lte": chance.choice(NUMBERS)},
    ]
    return {chance.choice(["one", "many", "absent"]): chance.choice(tests)}


@pytest.mark.slow
def test_milvus_passes_the_pages_that_a_folder_does(in_folder, on_milvus):
    chance = random.Random(0)
    with PageIndex(**in_folder) as folder, PageIndex(**on_milvus) as milvus:
        for number, value in enumerate([*VALUES, None]):
            metadata = {"one": value, "many": chance.sample(VALUES, number % 4)}
            for index in (folder, milvus):
                index.add_vectors(str(number), [vectors(number)], metadata=metadata)

        sizes = set()
        for where in (random_filter(chance) for _ in range(150)):
            expected, found = (
                {hit.page.id for hit in each.search(vectors(1), 20, where=where)} for each in (folder, milvus)
            )
            assert found == expected, where
            sizes.add(len(found))
    assert len(sizes) > 10
