"""What is too large or of the wrong kind is refused at once, in a short message that names the limit."""

import io

import numpy as np
import pytest
from PIL import Image

from colpali_rag import Page, PageIndex
from colpali_rag.util.metadata import check_metadata
from tests.store.golden import unpack
from tests.support.colours import DIM, ColourEncoder, pdf, picture, vectors
from tests.support.refusals import UNPRINTABLE, nested, refused

DAY = "2024-03-01"


def test_metadata():
    for words, metadata in [
        ("1,000,000 bytes", {"a": "x" * 1_000_001}),
        ("1,000,000 bytes", {"a": ["語" * 1000] * 400}),
        ("100,000 values", {"a": nested(lambda inner: [inner] * 10, depth=12)}),
        ("10,000 keys", {str(key): "" for key in range(10_001)}),
        ("1,024 characters", {"k" * 1025: 1}),
        ("16 deep", {"a": nested(lambda inner: [inner])}),
        ("64 bits", {"a": UNPRINTABLE}),
        ("has the key", {UNPRINTABLE: 1}),
        ("cannot be stored", {"a": np.longdouble("inf")}),
        ("cannot be stored", {"a": np.bytes_(b"x")}),
        ("isoformat", {"a": np.datetime64("NaT", "ns")}),
        ("isoformat", {"a": np.array([(DAY,)], [("day", "M8[ns]")])[0]}),
        *(("isoformat", {"a": kind(1, unit)}) for kind in (np.datetime64, np.timedelta64) for unit in ("Y", "s", "ns")),
    ]:
        refused(words, check_metadata, metadata)
    large = {"k" * 2000: ["x" * 10] * 100_001}
    assert check_metadata(large, limited=False) == large
    scalars = {"a": np.longdouble(1.5), "b": np.int8(2), "c": np.True_, "d": np.str_("x")}
    assert repr(check_metadata(scalars)) == "{'a': 1.5, 'b': 2, 'c': True, 'd': 'x'}"


def test_release_1s_decomposed_names_match_after_the_migration(tmp_path):
    folder = unpack("golden-1-full", tmp_path / "golden")
    with PageIndex(folder / "index", collection="none", model=ColourEncoder()) as index:
        assert index.search("3", where={"file_name": "Fährplan.pdf"}) and index.search("1", where={"town": "Malmö"})


def test_queries(library):
    for words, query in [
        ("150,000,000 pixels", Image.new("1", (13_000, 13_000))),
        ("200 times", Image.new("RGB", (1, 5000))),
        ("no pixels", Image.new("RGB", (0, 0))),
        ("16,384 vectors", np.ones((16_385, DIM))),
        ("16,384 vectors", [[1.0] * DIM] * 16_385),
        ("16,777,216 numbers", np.broadcast_to(1.0, (2, 10**8))),
        ("float32", [[10**400] * DIM]),
        ("float32", np.full((1, DIM), 1e300)),
        ("real numbers", np.ones((1, DIM), "M8[ns]")),
    ]:
        refused(words, library.search, query)
        refused(words, library.rerank, query, ["old.pdf#page=1"])
    refused("no pixels", library.encoder.encode_pages, [Image.new("RGB", (0, 5))])
    refused("k must be", library.search, "4", -UNPRINTABLE)
    assert len(library.search("4", UNPRINTABLE, max_per_document=UNPRINTABLE)) == 9


@pytest.mark.parametrize("scale", [1e30, 1e-30])
def test_the_length_of_a_vector_does_not_matter(library, scale):
    assert library.search(vectors(12) * scale, 1)[0].score == pytest.approx(1, abs=1e-3)


def test_images_and_names_of_documents(index):
    huge = io.BytesIO()
    Image.new("1", (14_000, 14_000)).save(huge, "PNG")
    for words, image in [
        ("150,000,000 pixels", huge.getvalue()),
        ("65,000 pixels", Image.new("1", (1, 66_000))),
        ("no pixels", Image.new("RGB", (0, 0))),
    ]:
        refused(words, index.add_vectors, "a", [vectors(1)], images=[image])
        refused(words, index.add_pages, [Page("a", 1, loader=lambda image=image: image)])
    name = "n" * 8193
    refused("8,192", index.add_vectors, name, [vectors(1)])
    refused("8,192", index.add_pages, [Page(name, 1, loader=lambda: picture(1))])
    assert "8,192" in index.add(pdf(1), name=name).failed[0].reason
    refused("page number", index.add_pages, [Page("a", UNPRINTABLE, loader=lambda: picture(1))])
    assert not index.documents()
