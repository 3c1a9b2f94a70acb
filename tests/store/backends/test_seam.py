"""The interface of a back end stays small, and a location finds its back end."""

import inspect

import pytest

from colpali_rag import InputError, PageIndex
from colpali_rag.store.backends import base
from tests.support import memory_backend

PROTOCOLS = [each for each in vars(base).values() if inspect.isclass(each) and getattr(each, "_is_protocol", False)]


@pytest.mark.parametrize("protocol", [each for each in PROTOCOLS if each.__module__ == base.__name__])
def test_no_protocol_has_more_than_ten_methods(protocol):
    methods = [name for name, _ in inspect.getmembers(protocol, inspect.isfunction) if not name.startswith("_")]
    assert 0 < len(methods) <= 10


def test_a_whole_back_end_is_under_200_lines():
    assert len(inspect.getsourcelines(memory_backend)[0]) < 200


@pytest.mark.parametrize("location", ["ftp://localhost/index", "memory://unregistered", 7, None])
def test_a_location_that_no_back_end_takes_is_refused(location):
    with pytest.raises(InputError, match="a folder, a QdrantClient, a MilvusClient, or a URL that begins with http"):
        PageIndex(location)
