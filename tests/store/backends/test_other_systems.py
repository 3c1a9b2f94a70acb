"""The rules of Windows and macOS, emulated, and those of Qdrant Cloud."""

import os
import sys
from pathlib import Path

import pytest

from colpali_rag import InputError, PageIndex, StoreError, list_collections
from colpali_rag.store.backends.qdrant_edge import blobs, seal, session
from tests.support.colours import vectors


def test_a_collection_is_listed_though_its_lock_file_has_been_deleted(tmp_path):
    PageIndex(tmp_path).close()
    (tmp_path / "pages" / "index.lock").unlink(missing_ok=True)
    assert list_collections(tmp_path) == ["pages"]


def test_a_disk_that_fills_in_holes_gets_a_larger_reserve(tmp_path, mocker):
    mocker.patch.object(session.Session, "free_bytes", return_value=200 << 20)
    PageIndex(tmp_path / "sparse").close()
    real = os.fstat
    mocker.patch("os.fstat", lambda file: mocker.Mock(wraps=real(file), st_blocks=real(file).st_size // 512))
    with pytest.raises(StoreError, match="is full"):
        PageIndex(tmp_path / "filled")


def test_only_linux_is_asked_where_the_holes_are(tmp_path, monkeypatch):
    path = tmp_path / "file"
    path.write_bytes(b"data" + bytes(1 << 17) + b"more")
    expected = seal._checksum(path)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(os, "SEEK_DATA", os.SEEK_END)  # It calls all the data a hole.
    assert seal._checksum(path) == expected


@pytest.mark.parametrize(("folder", "expected"), [(r"C:\index", r"\\?\C:\index"), (r"\\nas\a", r"\\?\UNC\nas\a")])
def test_on_windows_originals_may_have_long_paths(monkeypatch, folder, expected):
    path = Path(folder)
    assert blobs.without_length_limit(path) == path
    monkeypatch.setattr(sys, "platform", "win32")
    assert str(blobs.without_length_limit(blobs.without_length_limit(path))) == expected


def test_more_range_keys_than_a_strict_server_allows_are_refused_before_the_write(on_server):
    with PageIndex(**on_server) as index:
        with pytest.raises(InputError, match="the limit is 96"):
            index.add_vectors("a", [vectors(1)], metadata={f"key{at}": at for at in range(96)})
        assert not index.info()["unfinished"]
