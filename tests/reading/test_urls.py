"""A URL names a stored document, so it must keep the name that release 1 gave it."""

import pytest

from colpali_rag.reading.sources import locate


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("S3://Bucket/Docs/", "S3://Bucket/Docs"),
        ("memory://docs/a@b #1?.pdf", "memory://docs/a@b #1?.pdf"),
        ("memory://[draft]/a.pdf", "memory://[draft]/a.pdf"),
        ("ftp://me:secret@files.invalid:21/a.pdf?", "ftp://files.invalid:21/a.pdf?"),
        ("ftp://me:s#e?c[r@et@files.invalid/a.pdf", "ftp://files.invalid/a.pdf"),
        ("zip://a.pdf::ftp://me:secret@files.invalid/a.zip", "zip://a.pdf::ftp://files.invalid/a.zip"),
        ("file:///docs/a #1?.pdf", "/docs/a #1?.pdf"),
    ],
)
def test_a_url_loses_its_credentials_and_nothing_else(url, name):
    assert locate(url) == name
