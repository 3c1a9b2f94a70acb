"""Each kind of file in an index is truncated, deleted or altered. `DAMAGE_SEED` varies the cases."""

import hashlib
import json
import os
import random
from collections import defaultdict
from unittest import mock

import pytest

from colpali_rag import ColPaliRagError, PageIndex, StoreError
from colpali_rag.ingest.pending.worker import EmbeddingWorker
from colpali_rag.store.backends.qdrant_edge.seal import write_seal
from tests.support import sampled
from tests.support.colours import ColourEncoder, pdf, picture, vectors, write
from tests.support.damage import copy, digest, harm, kind_of

SEED = int(os.environ.get("DAMAGE_SEED", 0))
CASES = 200
HARMS = ["truncate", "delete", "alter"]


def results(index):
    """All that a user can see."""

    def ranking(*arguments, **options):
        return [(hit.page.id, round(hit.score, 4)) for hit in index.search(*arguments, **options)]

    pages = [page for document in index.documents() for page in index.pages(document.source)]
    return {
        "documents": index.documents(),
        "originals": [index.original(name) for name in ("a.pdf", "b.pdf")],
        "count": index.count(),
        "pages": [(page, page.has_image and page.jpeg()) for page in pages],
        "exact": [ranking(str(key), 1000, exact=True) for key in (1, 150)],
        "fast": [ranking(str(key), 1) for key in (1, 5, *range(100, 370, 30))],
        "text": [[name for name, _ in ranking(f"w{key}", 1, mode="text")] for key in (2, 5, 120, 360)],
        "filtered": [ranking("1", 10, where=where) for where in ({"year": {"$gte": 2025}}, {"team": "ops"})],
    }


def set_indexing_threshold(folder, kilobytes):
    """Returns what it was."""
    config = folder / "pages" / "pages" / "edge_config.json"
    settings = json.loads(config.read_text())
    before = settings["optimizers"]["indexing_threshold"]
    settings["optimizers"]["indexing_threshold"] = kilobytes
    config.write_text(json.dumps(settings))
    write_seal(folder / "pages")
    return before


def build(folder, compression):
    """An index with a codebook, and a compacted segment beside the one that takes writes."""
    with PageIndex(folder / "index", model=ColourEncoder(), image_size=64, compression=compression) as index:
        index.add(write(folder / "a.pdf", 1, 2, 3), metadata={"year": 2025})
        keys = range(100, 370)
        index.add_vectors("bulk", [vectors(key) for key in keys], texts=[f"w{key}" for key in keys])
    usual = set_indexing_threshold(folder / "index", 1)  # Only a large segment gets its indexes otherwise.
    with PageIndex(folder / "index", model=ColourEncoder()) as index:
        index.add_vectors("deleted", [vectors(500)])
        index.delete("deleted")
        index.add(pdf(4, 5), name="b.pdf", metadata={"team": "ops"})
        index.add_vectors("pictured", [vectors(6)], images=[picture(6)])
        with mock.patch.object(EmbeddingWorker, "start"):  # So that its page stays pending, as a draft.
            index.add(pdf(7, password="secret"), name="locked.pdf", password="secret", wait=False)
        expected = results(index)
    set_indexing_threshold(folder / "index", usual)
    kinds = defaultdict(list)
    for path in sorted((folder / "index").rglob("*")):
        if path.is_file():
            kinds[kind_of(path.relative_to(folder / "index"))].append(path.relative_to(folder / "index"))
    return folder / "index", expected, kinds


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Every kind of file comes up at least once."""
    indexes = [build(tmp_path_factory.mktemp(name), name) for name in ("none", "compact")]
    choices = random.Random(SEED)
    kinds = sorted({kind for _, _, found in indexes for kind in found})
    assert 80 < len(kinds) <= CASES and any("vector_index" in kind for kind in kinds)
    assert all(any(part in kind for kind in kinds) for part in ("/file.", "/draft-", ".jpg"))
    chosen = []
    for kind in (kinds + choices.choices(kinds, k=CASES))[:CASES]:
        folder, expected, found = choices.choice([index for index in indexes if kind in index[2]])
        chosen.append((folder, expected, choices.choice(found[kind]), choices.choice(HARMS)))
    return chosen


def files(folder):
    """Each segment's files by name, wherever the segment is now, and the images and originals by content."""
    names = {str(path).partition("/segments/")[2] for path in folder.rglob("*") if path.is_file()}
    names = {name for name in names if not name.endswith("journal.dat")}  # The engine folds these in as it loads.
    return names | {digest(path) for path in (*folder.rglob("*.jpg"), *folder.glob("*/originals/*/*"))}


@pytest.mark.slow
@pytest.mark.parametrize("case", sampled(range(CASES), 10, SEED))
def test_damage_is_harmless_named_or_refused(cases, case, tmp_path):
    original, expected, name, how = cases[case]
    try_damage(original, expected, name, how, case, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("how", HARMS)
def test_a_damaged_original_whose_file_is_there_is_mended(cases, how, tmp_path):
    original, expected, *_ = cases[0]
    name = next(original.glob(f"*/originals/{hashlib.sha256(pdf(1, 2, 3)).hexdigest()}/file.*")).relative_to(original)
    assert try_damage(original, expected, name, how, 1, tmp_path) == "mended"


def try_damage(original, expected, name, how, case, tmp_path):
    print(how, name)
    folder = copy(original, tmp_path / "index")
    if case % 10 == 0:  # These end, as a large index would, by indexing what was salvaged. That is slow.
        set_indexing_threshold(folder, 1)
    harm(folder / name, how, random.Random(SEED * CASES + case))
    before = files(folder)
    try:
        index = PageIndex(folder, model=ColourEncoder())
    except StoreError as error:
        assert name.name == "colpali-rag.json" and name.name in str(error)
        return "refused"
    with index:
        try:
            right = results(index) == expected
        except ColPaliRagError:
            right = False
        assert before <= files(folder)
        right = right and "draft" not in name.name  # Nothing that a user sees shows that loss.
        outcome = "harmless"
        if not right:
            assert index.verify().failed
            mended = index.repair()
            assert bool(mended.failed) == bool(index.verify().failed)
            # This one was added from a file that is still there, so only the loss of its record excuses it.
            assert "records" in name.parts or not any(entry.source.endswith("a.pdf") for entry in mended.failed)
            outcome = "left damaged" if mended.failed else "mended"
            assert mended.failed or "draft" in name.name or results(index) == expected
        index.add(pdf(9), name="b.pdf")  # A damaged log would make the engine ignore writes.
        assert [page.text for page in index.pages("b.pdf")] == ["sheet w9"]
    return outcome
