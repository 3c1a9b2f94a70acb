"""One handle's model, used by others on the same folder."""

import subprocess
import sys

import numpy as np
import pytest

from colpali_rag import ModelError, PageIndex
from colpali_rag.encoders.base import ForeignEncoder
from tests.support.colours import ColourEncoder, pdf, vectors


@pytest.mark.own_folder
@pytest.mark.slow
def test_another_process_borrows_and_imports_no_torch(index, tmp_path):
    index.add(pdf(1, 2), name="a.pdf")
    program = """
import sys
from colpali_rag import PageIndex
with PageIndex(sys.argv[1]) as index:
    print(index.search("2")[0].page.id, "torch" in sys.modules)
"""
    with index.lend_model():
        said = subprocess.check_output([sys.executable, "-c", program, tmp_path / "index"], text=True, timeout=60)
    assert said == "a.pdf#page=2 False\n"


@pytest.mark.own_folder
def test_a_loan_from_start_to_end(index, encoder, tmp_path, mocker):
    with PageIndex(tmp_path / "index", image_size=64) as borrower:
        with index.lend_model():
            borrower.add(pdf(1, 2), name="a.pdf")
            assert encoder.embedded == [1, 2] and borrower.info()["model"] == "colours"
            with pytest.raises(ModelError, match="no heat maps"):
                borrower.encoder.locate((10, 10))
            with PageIndex(tmp_path / "index", device="cpu") as choosy, pytest.raises(ModelError, match="Pass that"):
                choosy.search("1")
        with pytest.raises(ModelError, match="Pass that as model="):
            borrower.search("1")
        own = ColourEncoder()
        mocker.patch("colpali_rag.index.model_loader.ModelLoader._load", return_value=ForeignEncoder(own))
        borrower.add(pdf(3), name="b.pdf")
        assert own.embedded == [3] and borrower.search("2")[0].page.id == "a.pdf#page=2"


@pytest.mark.own_folder
def test_a_lent_model_that_is_not_the_indexs_is_not_used(index, tmp_path, mocker):
    index.add(pdf(1), name="a.pdf")
    other = ColourEncoder()
    other.encode_queries = lambda texts: [np.flip(vectors(7)[:3]) for _ in texts]
    mocker.patch.object(index._loader, "encoder", return_value=ForeignEncoder(other))
    with index.lend_model(), PageIndex(tmp_path / "index") as borrower, pytest.raises(ModelError, match="Pass that"):
        borrower.search("1")


@pytest.mark.own_folder
def test_a_borrower_that_could_not_load_the_model_borrows_again(index, tmp_path):
    index.add(pdf(1, 2), name="a.pdf")
    with PageIndex(tmp_path / "index") as borrower:
        with index.lend_model():
            assert borrower.search("1")
        with pytest.raises(ModelError, match="Pass that as model="):
            borrower.search("1")
        with index.lend_model():
            assert borrower.search("2")[0].page.number == 2
