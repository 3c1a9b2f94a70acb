import numpy as np
import pytest

from colpali_rag import InputError, PageIndex, load_encoder
from colpali_rag.store.backends.base import Backend, BackendLimits
from colpali_rag.util.vectors import unit
from tests.support import INPUTS
from tests.support.colours import DIM, pdf, vectors


@pytest.mark.slow
def test_dim_cuts_a_checkpoints_vectors_and_is_recorded(merged, images, tmp_path):
    whole = load_encoder(merged)
    cut = load_encoder(merged, dim=8)
    for encode, inputs in (("encode_queries", ["harbour"]), ("encode_pages", images[:1])):
        expected = unit(getattr(whole, encode)(inputs)[0][:, :8])
        np.testing.assert_allclose(getattr(cut, encode)(inputs)[0], expected, atol=1e-6)
    with PageIndex(tmp_path / "index", model=cut) as index:
        index.add(INPUTS / "clean.pdf").raise_for_failures()
        (before,) = index.search("harbour")
    for model in (None, merged, whole, cut):
        with PageIndex(tmp_path / "index", model=model) as index:
            assert index.info()["dim"] == 8 and index.search("harbour")[0].score == pytest.approx(before.score)
    with PageIndex(tmp_path / "index") as index:
        assert index.explain("harbour", before.page).heatmap.size > 1
    with pytest.raises(InputError, match="dim=5000, but"):
        load_encoder(merged, dim=5000)


def test_dim_applies_to_own_encoders_given_vectors_and_queries(tmp_path, encoder):
    with PageIndex(tmp_path, model=encoder, dim=DIM // 2) as index:
        with pytest.raises(InputError, match="2 dimensions"):
            index.add_vectors("narrow", [vectors(1)[:, :2]])
        index.add_vectors("given", [vectors(1)])
        index.add(pdf(2), name="drawn.pdf").raise_for_failures()
    with PageIndex(tmp_path, model=encoder) as index:
        assert index.info()["dim"] == DIM // 2
        for query, source in ((vectors(1), "given"), ("2", "drawn.pdf")):
            (hit,) = index.search(query, 1)
            assert (hit.page.source, hit.score) == (source, pytest.approx(1, abs=1e-3))
    with pytest.raises(InputError, match=f"built with dim={DIM // 2}, not {DIM}"):
        PageIndex(tmp_path, model=encoder, dim=DIM)


def test_a_page_that_is_too_large_names_a_dim_that_fits(tmp_path, encoder, monkeypatch):
    monkeypatch.setattr(Backend, "limits", BackendLimits(max_page_floats=len(vectors(1)) * 4))
    with PageIndex(tmp_path, model=encoder) as index:
        assert "dim=4" in index.add(pdf(1), name="a.pdf").failed[0].reason
    with PageIndex(tmp_path, model=encoder, dim=4) as index:
        assert index.add(pdf(1), name="a.pdf").added
