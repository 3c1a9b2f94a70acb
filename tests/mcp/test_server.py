"""What the SDK's own client gets."""

import base64
import io
import json
import os
import sys
import threading

import httpx
import numpy as np
import pytest
from mcp import Client, StdioServerParameters
from PIL import Image

from colpali_rag import InputError, ModelError, PageIndex
from colpali_rag.mcp import create_server
from tests.support import DOOR, SAMPLE
from tests.support.colours import ColourEncoder, key_of, noisy_pdf, pdf, write
from tests.support.llm import same_picture
from tests.support.servers import serving


def pictures(result):
    """(label, picture), where the label is the text directly before the picture."""
    assert not result.is_error, result.content
    pairs = zip(result.content, result.content[1:], strict=False)
    return [(a.text, Image.open(io.BytesIO(base64.b64decode(b.data)))) for a, b in pairs if b.type == "image"]


@pytest.mark.slow
async def test_the_command_searches_and_zooms_while_the_folder_is_served(sample_archive, tiny, tmp_path):
    folder = tmp_path / "index"
    arguments = ["-m", "colpali_rag", "mcp", "--index", str(folder), "--scope", '{"page_number": {"$gt": 1}}']
    command = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    with PageIndex(folder, model=tiny) as index:
        index.import_archive(sample_archive).raise_for_failures()
        scan = index.get(f"{SAMPLE}#page=4")
        with serving(index) as url, index.lend_model():
            async with Client(command) as client:
                tools = (await client.list_tools()).tools
                assert [tool.name for tool in tools] == ["search_pages", "view_page", "list_documents"]
                assert all(tool.annotations.read_only_hint for tool in tools)

                found = pictures(await client.call_tool("search_pages", {"query": DOOR, "k": 8}))
                assert len(found) == index.count() - 1
                assert scan.id in found[0][0] and same_picture(found[0][1], scan.image())

                box = [0, 0, 0.5, 0.25]
                ((_, zoomed),) = pictures(await client.call_tool("view_page", {"page_id": scan.id, "box": box}))
                assert max(zoomed.size) == 1568 and same_picture(zoomed, scan.crop(box, 1568))

                assert (await client.call_tool("view_page", {"page_id": f"{SAMPLE}#page=1"})).is_error
                assert len(httpx.get(f"{url}/documents").json()) == 1


async def test_a_search_by_text_and_a_filtered_one(library):
    async with Client(create_server(library)) as client:
        by_text = pictures(await client.call_tool("search_pages", {"query": "w140", "mode": "text"}))
        assert [key_of(picture) for _, picture in by_text] == [140]
        result = await client.call_tool("search_pages", {"query": "12", "k": 8, "where": {"year": 2023}})
        assert [key_of(picture) for _, picture in pictures(result)][:1] == [12] and len(pictures(result)) == 4


class SlowToLoad(ColourEncoder):
    """Its first query, which is the one that checks it, waits to be let go and may then fail."""

    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        self.reached = threading.Event()
        self.go = threading.Event()

    def encode_queries(self, texts):
        if not self.reached.is_set():
            self.reached.set()
            self.go.wait(120)
            if self.fault:
                raise ModelError(self.fault)
        return super().encode_queries(texts)


@pytest.mark.parametrize("fault", [None, "The hub is down."])
async def test_the_model_loads_at_the_start_and_holds_up_no_call(in_folder, encoder, mocker, caplog, fault):
    slow = SlowToLoad(fault)
    with PageIndex(**in_folder, model=encoder, image_size=64) as index:
        index.add(("a.pdf", pdf(7, 8)))
    with PageIndex(**in_folder, model=slow) as index:
        async with Client(create_server(index)) as client:
            assert slow.reached.wait(20)
            assert pictures(await client.call_tool("search_pages", {"query": "w8", "mode": "text"}))
            mocker.patch("colpali_rag.mcp.warm_up._PATIENCE_SECONDS", 0)
            early = await client.call_tool("search_pages", {"query": "8"})
            assert early.is_error and "still loading" in early.content[0].text

            mocker.stopall()
            slow.go.set()
            assert key_of(pictures(await client.call_tool("search_pages", {"query": "8"}))[0][1]) == 8
    assert ("The hub is down." in caplog.text) == bool(fault)


async def listing(index, **arguments):
    async with Client(create_server(index)) as client:
        return (await client.call_tool("list_documents", arguments)).content[0].text


async def test_the_string_null_is_no_argument_unless_a_document_has_that_name(index):
    index.add([("a.pdf", pdf(1)), ("b.pdf", pdf(2))])
    assert (await listing(index, where="null", after="null")).count('"source"') == 2
    assert "Omit `after`" in await listing(index, after="undefined")
    index.add([("null", pdf(3)), ("z.pdf", pdf(4))])
    assert json.loads(await listing(index, after="null"))["source"] == "z.pdf"


async def test_no_result_has_more_text_than_a_client_shows(encoder, in_folder):
    with PageIndex(**in_folder, model=encoder, image_size=None) as index:
        for name, size in (("a", 70_000), ("b", 19_000), ("c", 19_000), ("d", 19_000)):
            texts = ["word " * 2000] * 2
            index.add_vectors(name, [np.ones((1, 16))] * 2, texts=texts, metadata={"note": "x" * size})
        async with Client(create_server(index)) as client:
            found = await client.call_tool("search_pages", {"query": "word", "mode": "text", "k": 8})
        assert len(found.content) == 8 and sum(len(block.text) for block in found.content) < 50_000

        listed = []
        while len(listed) < 4:
            part = await listing(index, after=listed[-1] if listed else None)
            assert len(part) < 50_000
            listed += [json.loads(line)["source"] for line in part.splitlines() if line.startswith("{")]
    assert listed == ["a", "b", "c", "d"]


async def test_documents_are_listed_a_part_at_a_time(library):
    async with Client(create_server(library)) as client:
        *lines, more = (await client.call_tool("list_documents", {"limit": 2})).content[0].text.splitlines()
        rest = await client.call_tool("list_documents", {"after": json.loads(lines[-1])["source"]})
    listed = [json.loads(line)["source"] for line in lines + rest.content[0].text.splitlines()]
    assert "after" in more and listed == [document.source for document in library.documents()]


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("search_pages", {"query": "12", "filter": {"year": 2023}}, "takes query, k, mode, where"),
        ("search_pages", {"query": "12", "where": {"year": {"$near": 1}}}, "$near"),
        ("search_pages", {"query": "12", "k": 9}, "8"),
        ("search_pages", {"query": " "}, "empty"),
        ("view_page", {"page_id": "old.pdf#page=9"}, "old.pdf"),
        ("view_page", {"page_id": "old.pdf#page=1", "box": [10, 10, 200, 100]}, "share"),
    ],
)
async def test_the_model_is_told_what_was_wrong(library, tool, arguments, cause):
    async with Client(create_server(library, {"year": 2023})) as client:
        result = await client.call_tool(tool, arguments)
    assert result.is_error and cause in result.content[0].text


@pytest.mark.parametrize("scope", [{}, {"year": {"$near": 1}}])
def test_an_unusable_scope_is_refused_at_the_start(library, scope):
    with pytest.raises(InputError):
        create_server(library, scope)


@pytest.mark.slow
async def test_a_result_stays_under_a_megabyte(encoder, tmp_path):
    (tmp_path / "noise.pdf").write_bytes(noisy_pdf(3, side=1100))
    with PageIndex(tmp_path / "index", model=encoder, image_size=2000) as index:
        index.add(tmp_path / "noise.pdf")
        assert len(index.get("noise.pdf#page=1").jpeg(1568)) > 1_000_000
        async with Client(create_server(index)) as client:
            found = await client.call_tool("search_pages", {"query": "1"})
            viewed = await client.call_tool("view_page", {"page_id": "noise.pdf#page=1"})
    for result, count in ((found, 3), (viewed, 1)):
        assert len(pictures(result)) == count and len(result.model_dump_json()) < 1_000_000
        assert np.min([picture.width for _, picture in pictures(result)]) > 500


async def test_a_page_with_no_image_is_given_as_text(encoder, tmp_path):
    with PageIndex(tmp_path / "index", model=encoder, image_size=None) as index:
        index.add(write(tmp_path / "a.pdf", 7))
        async with Client(create_server(index)) as client:
            (block,) = (await client.call_tool("search_pages", {"query": "7"})).content
    assert "a.pdf, page 1" in block.text and "sheet w7" in block.text
