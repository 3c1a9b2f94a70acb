import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from colpali_rag import PageIndex
from tests.support.colours import ColourEncoder, contents, vectors, write

names = st.sampled_from(["a.pdf", "b.pdf", "deep/a.pdf"])
keys = st.lists(st.integers(0, 5), min_size=1, max_size=3)
years = st.integers(2020, 2023)
FILTERS = {
    "$eq": lambda year, bound: year == bound,
    "$ne": lambda year, bound: year != bound,
    "$gte": lambda year, bound: year is not None and year >= bound,
    "$lt": lambda year, bound: year is not None and year < bound,
}


class Machine(RuleBasedStateMachine):
    """`files` is the folder, and `indexed` and `years` are what the index should hold."""

    def __init__(self):
        super().__init__()
        self.top = Path(tempfile.mkdtemp())
        self.docs = self.top / "docs"
        self.docs.mkdir()
        self.files, self.indexed, self.years = {}, {}, {}
        self.index = PageIndex(self.top / "index", model=ColourEncoder(), image_size=64)

    def teardown(self):
        self.index.close()
        shutil.rmtree(self.top)

    @rule(name=names, keys=keys)
    def edit(self, name, keys):
        write(self.docs / name, *keys)
        self.files[name] = keys

    @rule(name=names)
    def unlink(self, name):
        (self.docs / name).unlink(missing_ok=True)
        self.files.pop(name, None)

    @rule(name=names, keys=keys, year=st.none() | years)
    def add_or_replace(self, name, keys, year):
        self.edit(name, keys)
        self.index.add(self.docs / name, root=self.docs, metadata=year and {"year": year}).raise_for_failures()
        self.indexed[name] = keys
        self.years[name] = year or self.years.get(name)

    @precondition(lambda self: self.indexed)
    @rule(data=st.data())
    def delete(self, data):
        name = data.draw(st.sampled_from(sorted(self.indexed)))
        assert self.index.delete(name).pages == len(self.indexed.pop(name))
        self.years.pop(name, None)

    @rule()
    def sync(self):
        report = self.index.sync(self.docs, root=self.docs, allow_empty=True)
        assert {entry.source for entry in report.removed} == self.indexed.keys() - self.files.keys()
        assert {entry.source for entry in report.added} == {
            n for n, k in self.files.items() if self.indexed.get(n) != k
        }
        self.indexed = dict(self.files)
        self.years = {name: self.years.get(name) for name in self.files}

    @rule()
    def reopen(self):
        self.index.close()
        self.index = PageIndex(self.top / "index", model=ColourEncoder(), image_size=64)

    @rule(key=st.integers(0, 5), operator=st.sampled_from(sorted(FILTERS)), bound=years)
    def search(self, key, operator, bound):
        expected = {
            f"{name}#page={number}": (vectors(key)[:3] @ vectors(page).T).max(axis=1).mean()
            for name, pages in self.indexed.items()
            for number, page in enumerate(pages, 1)
            if FILTERS[operator](self.years[name], bound)
        }
        hits = self.index.search(str(key), 20, where={"year": {operator: bound}})
        assert {hit.page.id: hit.score for hit in hits} == pytest.approx(expected, abs=2e-3)

    @invariant()
    def agrees(self):
        assert contents(self.index) == self.indexed
        assert self.index.count() == sum(map(len, self.indexed.values()))


TestMachine = pytest.mark.slow(Machine.TestCase)
TestMachine.settings = settings(
    max_examples=10,
    stateful_step_count=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
