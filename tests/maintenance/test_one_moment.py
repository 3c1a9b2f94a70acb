"""An export or a reindex is of one moment, or says what changed under it."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from qdrant_client import QdrantClient

from colpali_rag import InputError, PageIndex
from colpali_rag.maintenance import export
from colpali_rag.store.backends.conditions import HasId
from colpali_rag.store.payloads import document_key
from tests.support import sampled
from tests.support.colours import ColourEncoder, contents, pdf, vectors, write


def sources(entries):
    return [entry.source for entry in entries]


def state(index):
    pages = {each.source: index.pages(each.source) for each in index.documents()}
    return {source: [(page.text, page.metadata) for page in its] for source, its in pages.items()}


def imported(path):
    with PageIndex(QdrantClient(":memory:"), model=ColourEncoder()) as index:
        index.import_archive(path).raise_for_failures()
        return state(index)


def during_export(mocker, action):
    """Run `action` once, just before the first document is written."""
    original = export._Writer._document
    actions = [action]

    def document(*arguments, **options):
        if actions:
            actions.pop()()
        return original(*arguments, **options)

    mocker.patch.object(export._Writer, "_document", document)


@pytest.fixture
def docs(index, tmp_path):
    for key, name in enumerate("abcd", 1):
        write(tmp_path / "docs" / f"{name}.pdf", key)
    index.sync(tmp_path / "docs", root=tmp_path / "docs", metadata={"tenant": "acme"})
    return tmp_path / "docs"


def test_of_two_exports_to_one_path_the_second_is_refused(index, docs, tmp_path, mocker):
    def second():
        with ThreadPoolExecutor(1) as pool, pytest.raises(InputError, match="Another run is writing"):
            pool.submit(index.export, tmp_path / "out" / "backup.zip", where={"source": "d.pdf"}).result(60)

    (tmp_path / "out").mkdir()
    during_export(mocker, second)
    assert str(index.export(tmp_path / "out" / "backup.zip")) == "4 added"
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["backup.zip"]
    assert imported(tmp_path / "out" / "backup.zip") == state(index)


def test_a_file_that_takes_the_path_meanwhile_is_not_overwritten(index, docs, tmp_path, mocker):
    during_export(mocker, lambda: (tmp_path / "backup.zip").write_text("another backup"))
    with pytest.raises(InputError, match="already exists"):
        index.export(tmp_path / "backup.zip")
    assert (tmp_path / "backup.zip").read_text() == "another backup"


def test_a_file_that_is_renamed_during_an_export_is_in_it(index, docs, tmp_path, mocker):
    def rename():
        (docs / "d.pdf").rename(tmp_path / "e.pdf")
        index.add(tmp_path / "e.pdf", root=tmp_path)
        index.delete("d.pdf")

    during_export(mocker, rename)
    report = index.export(tmp_path / "backup.zip")
    assert sources(report.added) == ["a.pdf", "b.pdf", "c.pdf", "e.pdf"] and sources(report.warnings) == ["d.pdf"]
    assert imported(tmp_path / "backup.zip") == state(index)


def test_what_another_client_of_a_server_changes_under_an_export_is_read_again(tmp_path, mocker):
    client = QdrantClient(":memory:")
    with PageIndex(client, model=ColourEncoder()) as index, PageIndex(client, model=ColourEncoder()) as other:
        index.add([("a.pdf", pdf(1)), ("b.pdf", pdf(2))])
        during_export(mocker, lambda: other.add(pdf(3, 4), name="a.pdf"))
        assert str(index.export(tmp_path / "backup.zip")) == "2 added"
        assert imported(tmp_path / "backup.zip") == state(index)


def test_a_reindex_follows_what_changes_during_it(index, docs, tmp_path):
    changes = [lambda: (index.delete("a.pdf"), index.delete("d.pdf"), index.update_metadata("b.pdf", {"tenant": "x"}))]
    report = index.reindex(tmp_path / "new", progress=lambda now: now.files_done > 1 and changes and changes.pop()())
    assert sorted(sources(report.added)) == ["b.pdf", "c.pdf"] and not (report.failed or report.warnings)
    with PageIndex(tmp_path / "new") as new:
        assert state(new) == state(index) and len(new._store._backend.blobs.owners()) == 2


@pytest.mark.slow
def test_a_second_reindex_removes_only_what_it_copied_itself(index, docs):
    target = QdrantClient(":memory:")
    index.reindex(target)
    with PageIndex(QdrantClient(":memory:"), model=ColourEncoder(), image_size=64) as third:
        third.add(pdf(8), name="third.pdf")
        third.reindex(target)
    with PageIndex(target, model=ColourEncoder()) as new:
        new.add_vectors("own", [vectors(9)])
        new.add(pdf(7), name="b.pdf")
        for name in ("a.pdf", "b.pdf"):
            index.delete(name)
        index._store._backend.catalog.delete(HasId([document_key("c.pdf")]))  # A lost record is no deletion.
        index.update_metadata("d.pdf", {"tenant": "globex"})

        report = index.reindex(target)
        assert (sources(report.removed), sources(report.added)) == (["a.pdf"], ["d.pdf"])
        assert sorted(sources(report.warnings)) == ["b.pdf", "c.pdf", "own", "third.pdf"]
        assert new.count({"tenant": "globex"}) == 1 and new.count() == 5


def test_a_duplicated_file_is_embedded_without_reading_its_pages_over_and_over(index, encoder, mocker):
    index.add([("a.pdf", pdf(*range(30))), ("copy.pdf", pdf(*range(30)))], wait=False)
    scroll = mocker.spy(index._store._backend.pages, "scroll")
    assert index.wait(120) and sorted(encoder.embedded) == list(range(30))
    assert sum(len(points) for points, _ in scroll.spy_return_list) < 10 * 60
    assert contents(index) == {"a.pdf": list(range(30)), "copy.pdf": list(range(30))}


class Churn:
    """Random adds, renames, relabels and deletes, with each state that the index has had."""

    def __init__(self, index, folder, seed):
        self.index = index
        self.folder = folder
        self.random = random.Random(seed)
        self.keys = iter(range(1, 10**4))
        self.states = [{}]
        self.stop = threading.Event()

    def add(self):
        key = next(self.keys)
        name = f"{self.random.randrange(30)}.pdf"
        self.index.add(write(self.folder / name, key), root=self.folder, metadata={"label": key})
        self.states.append(self.states[-1] | {name: [(f"sheet w{key}", {"label": key})]})

    def step(self):
        now = self.states[-1]
        act = self.random.choice(["add", "rename", "relabel", "delete"]) if len(now) > 3 else "add"
        if act == "add":
            return self.add()
        name = self.random.choice(sorted(now))
        rest = {source: pages for source, pages in now.items() if source != name}
        if act == "relabel":
            label = {"label": next(self.keys)}
            self.index.update_metadata(name, label)
            self.states.append(rest | {name: [(now[name][0][0], label)]})
        elif act == "delete":
            (self.folder / name).unlink()
            self.index.delete(name)
            self.states.append(rest)
        else:
            new = (self.folder / name).rename(self.folder / f"{self.random.randrange(30)}-{next(self.keys)}.pdf").name
            self.index.sync(self.folder, root=self.folder)
            self.states += [now | {new: now[name]}, rest | {new: now[name]}]

    def run(self):
        while not self.stop.is_set():
            self.step()
            time.sleep(self.random.uniform(0, 0.02))


@pytest.mark.slow
@pytest.mark.parametrize("seed", sampled(range(4), 1))
@pytest.mark.parametrize("where", ["in_folder", "on_server"])
def test_each_result_is_a_state_that_the_index_had_or_names_the_difference(request, tmp_path, where, seed):
    place = request.getfixturevalue(where)
    results = []
    with (
        PageIndex(**place, model=ColourEncoder(), image_size=32) as index,
        PageIndex(**place, model=ColourEncoder(), image_size=32) as other,
    ):
        churn = Churn(other, tmp_path / "docs", seed)
        for _ in range(10):
            churn.add()
        target = QdrantClient(":memory:")
        with ThreadPoolExecutor(1) as pool:
            churning = pool.submit(churn.run)
            try:
                while len(results) < 8 or (len(churn.states) < 25 and not churning.done()):
                    since = len(churn.states) - 1
                    path = tmp_path / f"{len(results)}.zip"
                    results.append((since, index.export(path), imported(path)))
                    report = index.reindex(target)
                    with PageIndex(target) as new:
                        results.append((since, report, state(new)))
            finally:
                churn.stop.set()
            churning.result()

        for since, report, result in results:
            named = set(sources(report.warnings + report.failed))
            without = [
                {key: value for key, value in each.items() if key not in named}
                for each in (result, *churn.states[since:])
            ]
            assert without[0] in without[1:]
            assert all(any(each.get(source) == pages for each in churn.states) for source, pages in result.items())
        assert not index.reindex(target).warnings
        with PageIndex(target) as new:
            assert state(new) == state(index) == churn.states[-1]
