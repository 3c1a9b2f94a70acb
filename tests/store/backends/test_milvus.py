"""What is particular to Milvus. The contract tests run on it too."""

import subprocess
import sys
import time

import pytest

from colpali_rag import InputError, PageIndex, StoreError, list_collections
from colpali_rag.distributed import add_with_ray
from colpali_rag.store.backends.milvus import pages, schema, transport
from colpali_rag.store.backends.milvus.blocks import part_of
from colpali_rag.store.backends.milvus.writers import process
from tests.support import RELEASE_CHECK, ROOT
from tests.support.colours import contents, pdf, vectors, write
from tests.support.milvus import milvus_lite
from tests.support.servers import free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def index(on_milvus, encoder):
    with PageIndex(**on_milvus, model=encoder, image_size=64) as index:
        yield index


def blocks_of(index):
    backend = index._store._backend
    return {row["id"] for row in backend._transport.every(backend._blocks.name, 'id != "writer"', ["id"])}


@pytest.mark.parametrize("last", range(2, 24) if RELEASE_CHECK else [8, 14])
def test_a_kill_leaves_each_document_whole_or_absent(index, on_milvus, milvus, encoder, tmp_path, last):
    old, new = {"a.pdf": [1, 2, 3], "gone.pdf": [4]}, {"a.pdf": [5, 6], "new.pdf": [7, 8]}
    docs = tmp_path / "docs"
    for name, keys in old.items():
        write(docs / name, *keys)
    index.sync(docs, root=docs)
    index.close()
    (docs / "gone.pdf").unlink()
    for name, keys in new.items():
        write(docs / name, *keys)

    arguments = [f"milvus+{milvus}", on_milvus["collection"], docs, str(last)]
    victim = subprocess.run([sys.executable, "-m", "tests.store.backends.milvus_victim", *arguments], cwd=ROOT)
    assert victim.returncode == 9
    with PageIndex(**on_milvus, model=encoder) as index:
        found = contents(index)
        assert all(found.get(name) in (old.get(name), new.get(name)) for name in old | new)
        index.sync(docs, root=docs).raise_for_failures()
        assert not index.repair().failed and contents(index) == new
        assert len(blocks_of(index)) == 4


def test_repair_sweeps_orphans_and_mends_a_lost_block(index, tmp_path):
    index.add(write(tmp_path / "a.pdf", 1))
    (block,) = blocks_of(index)
    blocks = index._store._backend._blocks
    blocks.put([(part_of("nobody", b"left behind"), b"left behind")])
    blocks.delete([block])
    assert len(index.verify().failed) == 1
    assert not index.repair().failed
    assert blocks_of(index) == {block} and index.search("1")[0].score > 0.99


def test_word_statistics_hold_past_the_largest_top_k_and_the_longest_array(index, in_folder, encoder, monkeypatch):
    texts = [f"common {'rare ' * (at % 7 == 0)}{'half ' * (at % 2)}{'filler ' * (at + 4)}" for at in range(30)]
    texts.append("rare common " + " ".join(f"word{chr(97 + at)}" for at in range(20)))
    monkeypatch.setattr(pages, "MOST_ITEMS", 12)
    for module in (pages, transport):
        monkeypatch.setattr(module, "MOST_ROWS", 8)
    with PageIndex(**in_folder, model=encoder) as folder:
        for each in (index, folder):
            each.add_vectors("a", map(vectors, range(31)), texts=texts)
        ours, theirs = (each.search("common half rare", 6, mode="text") for each in (index, folder))
        assert [hit.page for hit in ours] == [hit.page for hit in theirs]
        assert [hit.score for hit in ours] == pytest.approx([hit.score for hit in theirs], rel=1e-4)
        assert index.search("29", 1, exact=True)[0].page.number == 30


def test_names_never_meet_and_others_collections_are_left_alone(on_milvus, encoder):
    names = ["a-b", "a_b", "a_hb", "a__pages", "a", "a_uhb", "9" + "-" * 99]
    assert len({schema.name_of(name, table) for name in names for table in schema.TABLES}) == 4 * len(names)
    assert [schema.index_of_records(schema.name_of(name, "records")) for name in names] == names

    client = on_milvus["location"]
    theirs = schema.name_of("theirs", "records")
    type(client).__base__.create_collection(client, theirs, dimension=2)
    with pytest.raises(InputError, match="not made by colpali-rag"):
        PageIndex(client, collection="theirs")
    assert client.list_collections() == [theirs]
    PageIndex(client, collection=names[-1], model=encoder).close()
    assert list_collections(client) == names[-1:]


def test_a_second_writer_is_refused_and_may_still_read(index, on_milvus, encoder, monkeypatch):
    index.add_vectors("a", [vectors(1)])
    with monkeypatch.context() as another, PageIndex(**on_milvus, model=encoder) as second:
        another.setattr(process, "token", "another process")
        assert len(second.search("1")) == 1
        for change in (lambda: second.add_vectors("b", [vectors(2)]), lambda: second.delete("a")):
            with pytest.raises(StoreError, match="one writer at a time"):
                change()
    assert [document.source for document in index.documents()] == ["a"]


def test_what_milvus_cannot_do_is_refused_by_name(index, milvus, monkeypatch):
    tags = {"tags": [str(at) for at in range(5000)]}
    assert "this store takes 4,064" in index.add(pdf(1), name="a.pdf", metadata=tags).failed[0].reason
    with pytest.raises(InputError, match="shards is for a Qdrant server"):
        PageIndex(f"milvus+{milvus}", shards=2)
    with pytest.raises(InputError, match="Milvus takes one"):
        add_with_ray("reports", f"milvus+{milvus}")
    monkeypatch.setattr(transport, "_CONNECT_SECONDS", 0.5)
    with pytest.raises(StoreError, match="Check that it is running") as refused:
        PageIndex(f"milvus+http://me:secret@127.0.0.1:{free_port()}")
    assert "secret" not in str(refused.value)


def test_odd_values_and_large_payloads_come_back(index):
    metadata = {"low": -1.5e300, "tiny": 1e-9, "quote": '") or (id != "'}
    index.add_vectors('a "b" \\ 日本', [vectors(1)], texts=["日本語 " * 30_000], metadata=metadata)
    (hit,) = index.search("1", where={"low": {"$lt": -1e299}, "tiny": {"$gt": 0}, "quote": metadata["quote"]})
    assert (hit.page.text, hit.page.metadata) == ("日本語 " * 30_000, metadata)
    assert index.count({"$not": {"absent": {"$gt": 2}}}) == 1 and index.count({"low": {"$gte": -5}}) == 0
    index.delete(hit.page.source)
    assert blocks_of(index) == set()


@pytest.mark.long
def test_an_idle_connection_is_not_dropped_for_its_pings(tmp_path):
    # A server of its own, since pymilvus shares one connection among all the clients of an address.
    with milvus_lite(tmp_path) as address, PageIndex(f"milvus+{address}") as first:
        first.add_vectors("a", [vectors(1)])
        time.sleep(35)
        with PageIndex(f"milvus+{address}") as second:
            assert second.count() == 1
