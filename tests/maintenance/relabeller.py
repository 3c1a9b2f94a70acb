"""Changes a document's metadata, and is killed with its engine once it has made so many writes."""

import os
import signal
import sys

from colpali_rag import PageIndex
from colpali_rag.store.backends.qdrant_edge.tables import EdgeCatalog, EdgePages
from tests.support.engines import kill_engine

folder, last = sys.argv[1], int(sys.argv[2])
writes = []


def count(table, name):
    call = getattr(table, name)

    def counted(*args):
        result = call(*args)
        writes.append(name)
        if len(writes) == last:
            kill_engine(folder)
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(table, name, counted)


for name in ("upsert", "delete"):
    count(EdgeCatalog, name)
    count(EdgePages, name)
with PageIndex(folder) as index:  # Given no model, it would fail if it needed one.
    index.update_metadata("long.pdf", {"year": 2025})
print(len(writes))
