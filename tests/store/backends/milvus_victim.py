"""Syncs a folder to Milvus, and dies before its Nth write."""

import itertools
import os
import sys

from colpali_rag import PageIndex
from colpali_rag.store.backends.milvus.transport import Transport
from tests.support.colours import ColourEncoder

if __name__ == "__main__":
    location, collection, docs, last = sys.argv[1:]
    writes = itertools.count(1)
    call = Transport.call

    def dying(transport, method, *args, **options):
        if method in ("upsert", "delete") and next(writes) == int(last):
            os._exit(9)
        return call(transport, method, *args, **options)

    Transport.call = dying
    with PageIndex(location, collection=collection, model=ColourEncoder()) as index:
        index.sync(docs, root=docs).raise_for_failures()
