import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from colpali_rag import NotFoundError, PageIndex, StoreError, read_pages
from tests.support import RELEASE_CHECK
from tests.support.colours import ColourEncoder, contents, pdf, vectors, write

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
    """`files` is the folder, `indexed` and `years` are what the index should hold of it, and `others` is the rest."""

    def __init__(self):
        super().__init__()
        self.top = Path(tempfile.mkdtemp())
        self.docs = self.top / "docs"
        self.docs.mkdir()
        self.files = {}
        self.indexed = {}
        self.years = {}
        self.others = {}
        self.ever_indexed = set()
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

    @rule(name=names, keys=keys, year=st.none() | years, wait=st.booleans())
    def add_or_replace(self, name, keys, year, wait):
        self.edit(name, keys)
        metadata = year and {"year": year}
        self.index.add(self.docs / name, root=self.docs, metadata=metadata, wait=wait).raise_for_failures()
        self.indexed[name] = keys
        self.years[name] = year or self.years.get(name)

    @precondition(lambda self: self.indexed)
    @rule(data=st.data())
    def delete(self, data):
        name = data.draw(st.sampled_from(sorted(self.indexed)))
        assert self.index.delete(name).pages == len(self.indexed.pop(name))
        self.years.pop(name, None)
        with pytest.raises(NotFoundError):
            self.index.delete(name)

    @rule()
    def use_a_short_name(self):
        """It means `deep/a.pdf` only as long as it has never meant `a.pdf`."""
        meant = "a.pdf" if "a.pdf" in self.ever_indexed else "deep/a.pdf"
        if meant in self.indexed:
            assert self.index.get("a.pdf#page=1").source == meant
        else:
            with pytest.raises(NotFoundError):
                self.index.delete("a.pdf")

    @rule()
    def sync(self):
        report = self.index.sync(self.docs, root=self.docs, allow_empty=True)
        assert {entry.source for entry in report.removed} == self.indexed.keys() - self.files.keys()
        assert {entry.source for entry in report.added} == {
            n for n, k in self.files.items() if self.indexed.get(n) != k
        }
        self.indexed = dict(self.files)
        self.years = {name: self.years.get(name) for name in self.files}

    @rule(lost=st.none() | names)
    def move_the_folder(self, lost):
        self.sync()
        self.ever_indexed |= self.indexed.keys()
        self.docs = self.docs.rename(f"{self.docs}-moved")
        if lost and len(self.files) > 1:  # With no file left, nothing would show that it has moved.
            self.unlink(lost)
        self.sync()

    @rule(data=st.data(), keys=keys)
    def sync_an_unrelated_folder(self, data, keys):
        """Each of the two is unmounted while the other is synced, and they may share a name."""
        other = self.top / "other"
        shared = [data.draw(st.sampled_from(sorted(self.indexed)))] if self.indexed else []
        for name in shared:
            write(other / name, 9)
        write(other / "own.pdf", *keys)
        away = self.docs.rename(self.top / "unmounted")
        report = self.index.sync(other, root=other)
        away.rename(self.docs)
        shutil.rmtree(other)
        assert [entry.source for entry in report.failed] == shared and not report.removed
        self.others["own.pdf"] = keys

    @rule(edition=st.sampled_from([10, 20]), numbers=st.sets(st.integers(1, 3), min_size=1))
    def add_some_pages(self, edition, numbers):
        """Pages of one file add up, and those of another file start afresh."""
        pages = read_pages(pdf(edition + 1, edition + 2, edition + 3), name="parts.pdf", image_size=64)
        report = self.index.add_pages(page for page in pages if page.number in numbers)
        report.raise_for_failures()
        kept = {key for key in self.others.get("parts.pdf", []) if key // 10 == edition // 10}
        self.others["parts.pdf"] = sorted(kept | {edition + number for number in numbers})

    @rule()
    def reopen(self):
        self.index.close()
        self.index.close()
        with pytest.raises(StoreError, match="closed"):
            self.index.add(pdf(1), name="late.pdf")
        self.index = PageIndex(self.top / "index", model=ColourEncoder(), image_size=64)

    @rule(key=st.integers(0, 5), operator=st.sampled_from(sorted(FILTERS)), bound=years)
    def search(self, key, operator, bound):
        expected = {
            f"{name}#page={page % 10 if name == 'parts.pdf' else number}": (vectors(key)[:3] @ vectors(page).T)
            .max(axis=1)
            .mean()
            for name, pages in (self.indexed | self.others).items()
            for number, page in enumerate(pages, 1)
            if FILTERS[operator](self.years.get(name), bound)
        }
        self.index.wait()
        hits = self.index.search(str(key), 30, where={"year": {operator: bound}})
        assert {hit.page.id: hit.score for hit in hits} == pytest.approx(expected, abs=2e-3)

    @invariant()
    def agrees(self):
        expected = self.indexed | self.others
        assert contents(self.index) == expected
        assert self.index.count() == self.index._store.pages.count() == sum(map(len, expected.values()))
        assert all(self.index.original(name) == pdf(*keys) for name, keys in self.indexed.items())
        self.ever_indexed |= self.indexed.keys()


TestMachine = pytest.mark.slow(Machine.TestCase)
TestMachine.settings = settings(
    max_examples=8 if RELEASE_CHECK else 3,
    stateful_step_count=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
