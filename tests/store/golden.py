"""Write the golden indexes and exports for the current format: `python -m tests.store.golden`.

Once a format is released, its files are never written again. A new format gets new ones beside them.
"""

import json
import subprocess
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from qdrant_client import QdrantClient, models

from colpali_rag import PageIndex
from colpali_rag.ingest.pending.worker import EmbeddingWorker
from colpali_rag.store.backends.base import INDEXED
from tests.support import DATA
from tests.support.colours import ColourEncoder, pdf, picture, vectors
from tests.support.office import docx

COMPRESSIONS = ("none", "compact")
METADATA = {"year": 2025, "tags": ["Übersicht"], "day": "2025-03-01", "town": "Malmo\u0308"}
BULK = range(100, 400)  # Enough pages for a codebook, and far more than a search rescores.
DECOMPOSED = "Fa\u0308hrplan.pdf"
SIGNED = "https://files.example/ferry.pdf?X-Amz-Expires=600&X-Amz-Signature=madeup1111"
QUERIES = ["2", "3", "9", *map(str, BULK[::20])]
MEMO = "Harbour dues are payable monthly"
SUFFIXES = {"pages": "", "records": "__records", "images": "__images"}
INDEXED_IN_FORMAT_1 = {  # Later dumps name their own.
    "pages": {"version": "keyword", "content": "keyword", "tags": "keyword", "generation": "integer"},
    "records": {"kind": "keyword", "state": "keyword", "file_name": "keyword"},
    "images": {"version": "keyword"},
}


def fill(index):
    index.add(pdf(5), name="a.pdf")
    index.add(pdf(1, 2), name="a.pdf", metadata=METADATA)
    index.add([(DECOMPOSED, pdf(3)), (SIGNED, pdf(4)), ("deleted.pdf", pdf(6))])
    index.delete("deleted.pdf")
    long_page = np.concatenate([vectors(9), vectors(10, 494)])  # Long enough to be pooled.
    index.add_vectors("long", [long_page], texts=["Invoice 48213"], images=[picture(9)])
    index.add_vectors("bulk", [vectors(key, 3) for key in BULK], metadata={"bulk": True})


def fill_pending(index):
    """What format 2 brought: originals, an Office file's PDF, and pending pages with and without an original."""
    index.add([("done.pdf", pdf(1)), ("memo.docx", docx(MEMO))]).raise_for_failures()
    with mock.patch.object(EmbeddingWorker, "start"):
        index.add(pdf(2, 3), name="open.pdf", metadata={"year": 2025}, wait=False)
        index.add(pdf(4, password="secret"), name="locked.pdf", password="secret", wait=False)


def answers(index):
    """What the release itself found, for later ones to match."""
    return {query: {hit.page.id: hit.score for hit in index.search(query, 3, exact=True)} for query in QUERIES}


def server_collections():
    """Everything that an index is on a server, as JSON."""
    client = QdrantClient(":memory:")
    with PageIndex(client, model=ColourEncoder(), image_size=64) as index:
        fill(index)
    with PageIndex(client, collection="pending", model=ColourEncoder(), image_size=64) as index:
        fill_pending(index)
    collections = {"indexed": INDEXED}
    for each in client.get_collections().collections:
        points, _ = client.scroll(each.name, limit=10_000, with_vectors=True)
        collections[each.name] = {
            "config": client.get_collection(each.name).config.model_dump(mode="json", exclude_none=True),
            "points": [point.model_dump(mode="json", include={"id", "vector", "payload"}) for point in points],
        }
    return collections


def restore(client, name, golden, dumped="pages", indexes=True):
    """Put an index's three collections on a server, as its release made them."""
    dumps = json.loads((golden / "server.json").read_text())
    for table, suffix in SUFFIXES.items():
        dump = dumps[dumped + suffix]
        config = models.CollectionConfig.model_validate(dump["config"])
        client.create_collection(
            name + suffix,
            vectors_config=config.params.vectors,
            sparse_vectors_config=config.params.sparse_vectors,
            metadata=config.metadata,
        )
        points = [models.PointStruct.model_validate(point) for point in dump["points"]]
        fields = dumps.get("indexed", INDEXED_IN_FORMAT_1)[table]
        ranges = {key: "float" for point in points for key in point.payload if key.startswith(("number_", "time_"))}
        for field, kind in (fields | ranges).items() if indexes else ():
            client.create_payload_index(name + suffix, field, kind)
        client.upsert(name + suffix, points)


def unpack(name, folder):
    folder.mkdir()
    with tarfile.open(DATA / f"{name}.tar.xz") as tar:
        tar.extractall(folder, filter="data")
    return folder


def main():
    with tempfile.TemporaryDirectory() as folder:
        found = {}
        for name in COMPRESSIONS:
            options = {"collection": name, "model": ColourEncoder(), "image_size": 64, "compression": name}
            with PageIndex(Path(folder, "index"), **options) as index:
                fill(index)
                index.export(Path(folder, f"{name}.zip"))
                found[name] = answers(index)
                version = index.info()["format"]
        options |= {"collection": "pending", "compression": "tiny"}
        with PageIndex(Path(folder, "index"), **options) as index:
            fill_pending(index)
            index.export(Path(folder, "pending.zip"))
        Path(folder, "answers.json").write_text(json.dumps(found))
        Path(folder, "server.json").write_text(json.dumps(server_collections()))
        with (DATA / f"golden-{version}-full.tar.xz").open("xb") as file:  # Python's tar cannot write sparse files.
            subprocess.run(["tar", "-cJS", "--owner=0", "--group=0", "-C", folder, "."], stdout=file, check=True)


if __name__ == "__main__":
    main()
