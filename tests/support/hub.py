"""Public models, for the tests that can download them."""

import pytest

from colpali_rag import ModelError
from colpali_rag.encoders.checkpoint import find_checkpoint

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"


def downloaded(name):
    try:
        return find_checkpoint(name).folder
    except ModelError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
