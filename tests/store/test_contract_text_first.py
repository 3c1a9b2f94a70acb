"""Originals and pending pages, in every store."""

import hashlib

import pytest

from colpali_rag import NotFoundError, PageIndex
from tests.support.colours import ColourEncoder, HeldEncoder, contents, key_of, noisy_pdf, pdf

pytestmark = pytest.mark.slow


def ranking(index, query, **options):
    return [(hit.page.id, round(hit.score, 4)) for hit in index.search(query, 10, **options)]


def kept(index):
    return index._store._backend.blobs.owners()


def test_a_file_is_kept_once_and_until_its_last_document_goes(opener):
    data = pdf(1, 2)
    index = opener()
    index.add([("a.pdf", data), ("b.pdf", data)])
    index.add(data, name="a.pdf", metadata={"year": 2025})
    assert kept(index) == {hashlib.sha256(data).hexdigest()}
    index.delete("a.pdf")
    page = index.get("b.pdf#page=2")
    assert index.original("b.pdf") == data and not index.verify().failed
    assert (page.image().size, page.image(2000).size, key_of(page.image(500))) == ((64, 48), (2000, 1500), 2)
    index.add(pdf(3), name="b.pdf")
    assert kept(index) == {hashlib.sha256(pdf(3)).hexdigest()}
    with pytest.raises(NotFoundError, match="replaced or deleted"):
        page.image()
    index.delete("b.pdf")
    assert not kept(index)


@pytest.mark.parametrize(("compression", "originals"), [("none", True), ("compact", False)])
def test_text_first_ends_as_a_plain_add_does(opener, tmp_path, compression, originals):
    model = HeldEncoder()
    options = {"model": model, "compression": compression, "originals": originals}
    index = opener(**options)
    assert str(index.add(pdf(1, 2, 3), name="a.pdf", metadata={"year": 2025}, wait=False)) == "1 added"
    assert contents(index) == {"a.pdf": [1, 2, 3]} and index.pending() == 3 and not index.verify().failed
    for mode in ("visual", "text", "hybrid"):
        hits = index.search("w2", mode=mode, where={"year": {"$gte": 2025}})
        assert ([hit.page.number for hit in hits], hits.pending) == ([2], 3)
    index.export(tmp_path / "pending.zip")
    model.allow()
    assert index.wait() and sorted(model.embedded) == [1, 2, 3] and not index.verify().failed
    assert len(kept(index)) == originals and index.search("w2").pending == 0
    with (
        PageIndex(tmp_path / "plain", image_size=64, **options) as plain,
        PageIndex(tmp_path / "imported", model=model) as imported,
    ):
        plain.add(pdf(1, 2, 3), name="a.pdf", metadata={"year": 2025})
        assert not imported.import_archive(tmp_path / "pending.zip").failed and imported.wait()
        for mode in ("visual", "text", "hybrid"):
            expected = ranking(plain, "w2", mode=mode)
            assert ranking(imported, "w2", mode=mode) == expected
            ours = ranking(index, "w2", mode=mode, where={"year": {"$gte": 2025}})
            assert dict(ours) == pytest.approx(dict(expected), abs=0.02 if compression != "none" else 1e-3)


def test_two_handles_embed_each_page_once(opener):
    model = ColourEncoder()
    first = opener(model=model)
    second = opener(model=model)
    first.add([("a.pdf", pdf(*range(20))), ("copy.pdf", pdf(*range(20)))], wait=False)
    second.add(pdf(*range(20, 30)), name="b.pdf", wait=False)
    assert second.wait() and first.wait() and sorted(model.embedded) == list(range(30))


def test_one_page_of_a_large_file_is_drawn_from_a_part_of_it(opener, mocker):
    if opener.kind == "embedded":
        pytest.skip("a folder's files are read in place")
    data = noisy_pdf(24, side=700)
    index = opener()
    index.add(data, name="large.pdf")
    retrieve = mocker.spy(index._store._backend.blobs._table, "retrieve")
    assert index.get("large.pdf#page=24").image(700).size == (700, 700)
    blocks = sum(len(call.args[0]) for call in retrieve.call_args_list)
    assert 0 < blocks * 2**15 < len(data) / 4
    assert index.original("large.pdf") == data
