"""The files that stand for a release are never written again."""

import hashlib

import pytest

from tests.support import DATA

PINNED = {
    "surface-1.json": "281d76ec65cd79403cdf22fd35c333b7501bdfc3933f5849c035e918027b7ed1",
    "surface-2.json": "30d6829635142a3a054058757d28653b751105f9324b5ae245948f60410d76fa",
    "golden-1.tar.xz": "ff1feacfd22519af178d21623ff5b97d4c6d813be808ae0e98fb86a0aa38c4bc",
    "golden-1-full.tar.xz": "e659350deb063bdf7aa6efb8e718883d7530203e3aba8e7046899195cebde21f",
    "golden-2-full.tar.xz": "35504e73f4d968fa0f178f23d6fc9c330c99fc948a3fc5203e925f7d8b54ed97",
}


@pytest.mark.parametrize("name", PINNED)
def test_a_release_s_files_are_unchanged(name):
    content = (DATA / name).read_bytes()
    if name.endswith(".json"):  # Git may check text out with Windows line ends.
        content = content.replace(b"\r\n", b"\n")
    assert hashlib.sha256(content).hexdigest() == PINNED[name]
