import csv
import json

import pytest

from colpali_rag import PageIndex
from tests.support.invoices import add_invoices, reply_for, script, values_of
from tests.support.llm import status


@pytest.mark.slow
def test_a_table_is_written_and_a_second_run_finishes_it(cli, encoder, llm, tmp_path):
    server = ("--base-url", llm.url, "--llm", "vlm")
    command = ("extract", "total=The amount due", "vendor", *server)
    with PageIndex(tmp_path / "colpali-index", model=encoder, image_size=64) as index:
        add_invoices(index, 3)
        script(llm, lambda seed: status(400) if seed == 1 else reply_for(seed))
        assert "2 rows, 1 failed" in cli(*command, "-o", "table.jsonl", code=1)
        lines = list(map(json.loads, (tmp_path / "table.jsonl").read_text().splitlines()))
        assert lines[0]["cells"]["total"]["page"] == 2 and "HTTP 400" in lines[2]["error"]

        script(llm)
        cli(*command, "-o", "table.jsonl")
        assert len(llm.requests) == 4
        first, *_ = csv.DictReader(cli(*command).splitlines())
        assert (first["total"], first["vendor_status"]) == (str(values_of(0)["total"]), "found")
        assert ".csv or .jsonl" in cli(*command, "-o", "table.xlsx", code=2)

        llm.script = ["It is 77."]
        cli("ask", "Total?", *server, "-k", "all", "--where", '{"page_number": 2}', "--with-text")
        assert "Not printed on its pages: 77" in cli.stderr and "Read 3 pages from 3 of 3 documents." in cli.stderr

        llm.script = [status(200, '{"results": [{"index": 0, "relevance_score": 7}]}')]
        phrase = values_of(2)["number"]
        (hit,) = cli("search", "invoice", "--mode", "text", "--contains", phrase, "--reranker", llm.url, "--json")
        assert (hit["source"], hit["score"]) == ("002.pdf", 7)
