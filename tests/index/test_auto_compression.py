import numpy as np
import pytest

from colpali_rag import PageIndex, load_encoder
from tests.support import MODEL
from tests.support.checkpoints import save_merged
from tests.support.colours import pdf, vectors
from tests.support.servers import serving


def compression(place, **options):
    with PageIndex(**place, **options) as index:
        return index.info()["compression"]


def test_it_follows_the_model_without_loading_it(in_folder, encoder):
    assert compression(in_folder) == compression(in_folder, compression="auto") == "compact"
    assert compression(in_folder, model="Hcompany/NeoMME-260M-Retriever") == "compact"
    assert compression(in_folder, compression="none") == "none"
    for other in (MODEL, encoder, "vidore/colqwen2-v1.0"):
        assert compression(in_folder, model=other) == "none"


def test_vectors_of_an_unnamed_model_stay_whole_and_the_index_keeps_its_choice(in_folder):
    with PageIndex(**in_folder) as index:
        index.add_vectors("a", [vectors(1, 700)])
    assert compression(in_folder) == compression(in_folder, compression="auto") == "none"


@pytest.fixture
def neomme(tmp_path, monkeypatch):
    monkeypatch.setenv("COLPALI_RAG_SKIP_CHECK", "1")
    save_merged("neomme", tmp_path / "model")
    return load_encoder(tmp_path / "model", device="cpu", resolution=1024)


def stored_vectors(index):
    pages = index._store.pages
    return next(pages.vectors(pages.sample(1)))[1]


@pytest.mark.slow
def test_a_neomme_is_compact_from_a_folder_a_service_or_a_reindex(neomme, tmp_path, in_folder):
    with PageIndex(**in_folder, model=neomme, compression="none") as whole:
        whole.add(pdf(1), name="a.pdf")
        whole.reindex(in_folder["location"], collection="auto-again", compression="auto")
        assert compression(in_folder | {"collection": "auto-again"}) == "compact"
        assert compression(in_folder | {"collection": "auto-folder"}, model=tmp_path / "model") == "compact"
        with serving(whole) as url, PageIndex(in_folder["location"], collection="auto-served", model=url) as served:
            served.add(pdf(1), name="a.pdf")
            assert served.info()["compression"] == "compact"
            assert len(stored_vectors(served)) < len(stored_vectors(whole)) / 4


@pytest.mark.slow
@pytest.mark.parametrize("wait", [True, False])
def test_pooling_beside_the_model_stores_what_pooling_on_the_host_does(neomme, in_folder, mocker, wait):
    from colpali_rag.encoders.local import encoder

    found = []
    on_device = mocker.spy(encoder, "reduced")
    for is_on_gpu in (False, True):
        mocker.patch.object(neomme, "is_on_gpu", is_on_gpu)
        with PageIndex(**in_folder, model=neomme) as index:
            index.add(pdf(1, words="many words " * 4), name="a.pdf", wait=wait)
            index.wait()
            found.append(stored_vectors(index))
            index.drop()
        assert on_device.called == is_on_gpu
    assert found[0].shape == found[1].shape
    assert np.mean((found[0] @ found[1].T).max(axis=1)) > 0.99
