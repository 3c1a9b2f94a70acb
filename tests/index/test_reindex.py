"""Another index is built from what is stored alone."""

import numpy as np
import pytest

from colpali_rag import InputError, ModelError, PageIndex
from tests.support.colours import ColourEncoder, key_of, pdf, picture, vectors

pytestmark = pytest.mark.slow

FILES = [("a.pdf", pdf(1, 2, 3)), ("b.pdf", pdf(4, 5))]


class Rich(ColourEncoder):
    """Enough vectors a page to be pooled."""

    def encode_pages(self, images):
        self.embedded += map(key_of, images)
        return [vectors(key_of(image), 500) for image in images]


class Other(Rich):
    name = "other"

    def encode_pages(self, images):
        return [np.flip(each, axis=0)[:300] for each in super().encode_pages(images)]


def build(folder, **options):
    index = PageIndex(folder, **{"model": Rich(), "image_size": 64, **options})
    index.add(FILES, metadata={"year": 2025})
    return index


def assert_alike(folder, model, fresh):
    with PageIndex(folder, model=model) as new:
        assert (new.documents(), new.info()) == (fresh.documents(), fresh.info())
        assert new.original("a.pdf") == FILES[0][1] and not new.verify().failed
        for mode in ("visual", "text", "hybrid"):
            ours, theirs = (each.search("w2", 5, mode=mode, where={"year": 2025}) for each in (new, fresh))
            assert [hit.page for hit in ours] == [hit.page for hit in theirs]
            assert [hit.score for hit in ours] == pytest.approx([hit.score for hit in theirs], abs=2e-3)


@pytest.mark.parametrize(
    ("before", "change", "embeds"),
    [
        ({}, {"compression": "compact"}, False),
        ({}, {"dim": 8}, False),
        ({"compression": "compact"}, {"compression": "none"}, True),
        ({"dim": 8}, {"dim": 12}, True),
    ],
)
@pytest.mark.long
def test_the_model_runs_only_where_the_stored_vectors_will_not_do(tmp_path, before, change, embeds):
    model = Rich()
    with build(tmp_path / "old", model=model, **before) as old, build(tmp_path / "fresh", **change) as fresh:
        assert str(old.reindex(tmp_path / "new", **change)) == "2 added"
        assert len(model.embedded) == (10 if embeds else 5)
        assert_alike(tmp_path / "new", model, fresh)


def test_a_change_of_compression_needs_no_model_at_all(tmp_path):
    build(tmp_path / "old").close()
    with PageIndex(tmp_path / "old") as old:
        assert str(old.reindex(tmp_path / "old", collection="small", compression="tiny")) == "2 added"
        with pytest.raises(InputError, match="That is this index"):
            old.reindex(tmp_path / "old" / ".", compression="tiny")


def test_another_model_goes_on_where_it_stopped(tmp_path, mocker):
    model = Other()
    with build(tmp_path / "old") as old, build(tmp_path / "fresh", model=Other()) as fresh:
        before = old.search("2")
        first = model.encode_pages
        mocker.patch.object(model, "encode_pages", lambda images: 1 / (not model.embedded) and first(images))
        with pytest.raises(ModelError, match="ZeroDivision"):
            old.reindex(tmp_path / "new", model=model)
        mocker.stopall()
        assert not old.reindex(tmp_path / "new", model=model).failed
        assert sorted(model.embedded) == [1, 2, 3, 4, 5] and old.search("2") == before
        assert_alike(tmp_path / "new", model, fresh)


def test_without_originals_the_images_are_embedded_and_without_those_the_document_fails(tmp_path):
    with build(tmp_path / "old", originals=False) as old:
        old.add_vectors("bare", [vectors(8)])
        old.add_vectors("shown", [vectors(9)], images=[picture(9)])
        report = old.reindex(tmp_path / "new", model=Other())
    assert str(report) == "3 added, 1 failed, 3 warnings" and report.failed[0].source == "bare"
    with PageIndex(tmp_path / "new", model=Other()) as new:
        assert new.pending() == 0 and new.count() == 6 and not new.verify().failed
