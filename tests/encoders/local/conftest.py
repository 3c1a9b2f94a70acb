import pytest


@pytest.fixture
def unchecked(monkeypatch):
    """Random weights would fail the retrieval that is tried before a checkpoint's first page."""
    monkeypatch.setenv("COLPALI_RAG_SKIP_CHECK", "1")
