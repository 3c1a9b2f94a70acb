"""The process that the crash tests kill. It brings an index up to date with a folder, and says what it does."""

import os
import signal
import sys
import time

from colpali_rag import PageIndex
from colpali_rag.ingest import pipeline
from colpali_rag.store.backends.qdrant_edge.backend import EmbeddedBackend
from colpali_rag.store.backends.qdrant_edge.blobs import FolderFiles
from tests.support.colours import ColourEncoder, key_of


def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\n").encode())


def announce(kind, name):
    call = getattr(kind, name)

    def announced(backend, *args):
        say("step", name)
        result = call(backend, *args)
        if name == "upsert" and args[0] == "pages":
            embedded = [point for point in args[1] if point.vectors is not None]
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
    for name in ("create_pages", "upsert", "put_images", "delete", "delete_images", "flush", "optimize"):
        announce(EmbeddedBackend, name)
    for name in ("put", "delete"):
        announce(FolderFiles, name)
    pipeline.Pipeline._commit = commit
    with PageIndex(sys.argv[1], model=Loud(), image_size=64) as index:
        index.sync(sys.argv[2], root=sys.argv[2], wait="behind" not in sys.argv[3:]).raise_for_failures()
        index.wait()
    if "linger" in sys.argv[3:]:  # A signal aimed at the last step must not find the process gone.
        time.sleep(60)
