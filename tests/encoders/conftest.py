import pytest

from colpali_rag import read_pages
from tests.support import INPUTS, SAMPLE
from tests.support.checkpoints import save_adapter, save_merged


@pytest.fixture(scope="session")
def images():
    """Two slides, a portrait page and a small picture."""
    slides = [page.image() for page in read_pages(SAMPLE, image_size=640)]
    return [slides[1], next(read_pages(INPUTS / "clean.pdf", image_size=700)).image(), slides[3], slides[2].reduce(5)]


@pytest.fixture
def merged(tmp_path):
    save_merged("qwen2_vl", tmp_path / "merged")
    return tmp_path / "merged"


@pytest.fixture
def adapter(tmp_path):
    save_adapter("qwen2_vl", tmp_path / "adapter")
    return tmp_path / "adapter"
