"""Milvus scores and filters by code of its own, so each test here that searches an index runs on it too."""

from contextlib import ExitStack

import pytest

from colpali_rag import PageIndex
from tests.support.colours import ColourEncoder, fill_library


@pytest.fixture(scope="module", params=["folder", pytest.param("milvus", marks=pytest.mark.slow)])
def store(request):
    return request.param


@pytest.fixture(scope="module")
def open_for_module(store, request, tmp_path_factory):
    """Opens a new index that lasts as long as the module's tests on this store."""
    with ExitStack() as cleanup:

        def open_index(**options):
            place = {"location": tmp_path_factory.mktemp("index")}
            if store == "milvus":
                from tests.support.milvus import new_index_on

                place = cleanup.enter_context(new_index_on(request.getfixturevalue("milvus")))
            return cleanup.enter_context(PageIndex(**place, model=ColourEncoder(), **options))

        yield open_index


@pytest.fixture
def index(store, request, encoder):
    place = request.getfixturevalue("on_milvus" if store == "milvus" else "in_folder")
    with PageIndex(**place, model=encoder, image_size=64) as index:
        yield index


@pytest.fixture(scope="module")
def library(open_for_module, tmp_path_factory):
    index = open_for_module(image_size=256)
    fill_library(index, tmp_path_factory.mktemp("docs"))
    return index
