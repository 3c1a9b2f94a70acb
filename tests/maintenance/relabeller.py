"""Changes a document's metadata, and is killed with its engine at a given step. A write has two: before and after."""

import os
import signal
import sys

from colpali_rag import PageIndex
from colpali_rag.store.backends.qdrant_edge.tables import EdgeCatalog, EdgePages
from tests.support.engines import kill_engine

folder, last = sys.argv[1], int(sys.argv[2])
steps = []


def step():
    steps.append(None)
    if len(steps) == last:
        kill_engine(folder)
        os.kill(os.getpid(), signal.SIGKILL)


def count(table, name):
    call = getattr(table, name)

    def counted(*args):
        step()
        result = call(*args)
        step()
        return result

    setattr(table, name, counted)


count(EdgeCatalog, "upsert")
count(EdgePages, "amend")
with PageIndex(folder) as index:  # Given no model, it would fail if it needed one.
    index.update_metadata("long.pdf", {"year": 2025})
print(len(steps))
