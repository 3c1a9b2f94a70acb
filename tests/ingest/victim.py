"""The process that the crash tests kill. It brings an index up to date with a folder, and says what it does."""

import os
import signal
import sys
import time

from colpali_rag import PageIndex
from colpali_rag.ingest import pipeline
from colpali_rag.store.backends.qdrant_edge.backend import EmbeddedBackend
from colpali_rag.store.backends.qdrant_edge.blobs import FolderBlobs
from colpali_rag.store.backends.qdrant_edge.tables import EdgeCatalog, EdgePages
from tests.support.colours import ColourEncoder, key_of


def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\n").encode())


def announce(kind, name):
    call = getattr(kind, name)

    def announced(backend, *args):
        say("step", name)
        result = call(backend, *args)
        if (kind, name) == (EdgePages, "upsert"):
            embedded = [point for point in args[0] if point.vectors is not None]
            say("stored", *(point.payload["text"].removeprefix("sheet w") for point in embedded))
        return result

    setattr(kind, name, announced)


class Loud(ColourEncoder):
    def encode_pages(self, images):
        say("embedded", *map(key_of, images))
        return super().encode_pages(images)


def commit(self, document, call=pipeline.Pipeline._commit):
    call(self, document)
    say("added", document.input.source)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job inherits it ignored.
    writes = {
        EdgePages: ("create", "upsert", "delete"),
        EdgeCatalog: ("upsert", "delete"),
        FolderBlobs: ("put_images", "delete_images", "put", "delete"),
        EmbeddedBackend: ("flush", "optimize"),
    }
    for kind, names in writes.items():
        for name in names:
            announce(kind, name)
    pipeline.Pipeline._commit = commit
    with PageIndex(sys.argv[1], model=Loud(), image_size=64) as index:
        index.sync(sys.argv[2], root=sys.argv[2], wait="behind" not in sys.argv[3:]).raise_for_failures()
        index.wait()
    if "linger" in sys.argv[3:]:  # A signal aimed at the last step must not find the process gone.
        time.sleep(60)
