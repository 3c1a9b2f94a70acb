"""Ways in which files go bad."""

import hashlib
import os
import re
import subprocess

import numpy as np

from colpali_rag.store.backends.qdrant_edge.seal import _blocks


def copy(source, target):
    subprocess.run(["cp", "-R", source, target], check=True)  # Unlike shutil, it keeps sparse files sparse.
    return target


def kind_of(path):
    """A file's path without its ids and numbers."""
    text = re.sub(r"payload_index/\w+-\w+-", "payload_index/", str(path))
    return re.sub(r"[0-9a-f-]{32,}|\d+", "N", text)


def used_offsets(path):
    """Most of the engine's files are padding, where damage would test nothing."""
    return [offset + at for offset, block in _blocks(path) for at in np.flatnonzero(np.frombuffer(block, "u1"))]


def flip(path, offset, mask=0xFF):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ mask]))


def harm(path, how, random):
    size = path.stat().st_size
    offset = int(random.choice(used_offsets(path) or [0]))
    if how == "delete" or not size:
        path.unlink()
    elif how == "truncate":
        os.truncate(path, offset)
    else:
        flip(path, offset, random.randrange(1, 256))


def digest(path):
    return hashlib.sha256(b"".join(block for _, block in _blocks(path))).hexdigest()
