import csv
import datetime
import json
import random
import threading
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, field_validator

from colpali_rag import Cell, InputError, NotFoundError, PageIndex, Row, Table, extract
from colpali_rag.types import Entry
from tests.support import RELEASE_CHECK
from tests.support.colours import ColourEncoder
from tests.support.invoices import FIELDS, add_invoices, reply_for, script, values_of
from tests.support.llm import status

pytestmark = pytest.mark.slow

COUNT = 200 if RELEASE_CHECK else 24
FEW = {"source": {"$in": [f"00{seed}.pdf" for seed in range(6)]}}
FIRST = {"source": "001.pdf"}


@pytest.fixture(scope="module")
def invoices(shared_folder):
    with PageIndex(shared_folder, collection="invoices", model=ColourEncoder(), image_size=128) as index:
        add_invoices(index, COUNT)
        yield index


@pytest.fixture
def run(invoices, llm):
    script(llm)
    return lambda fields=FIELDS, **options: extract(invoices, fields, base_url=llm.url, model="vlm", **options)


def invent(name, value, choices):
    if name == "total":
        return choices.choice([round(value + 0.1, 2), round(value + 100, 2), round(value * 10, 2)])
    if name == "date":
        return str(datetime.date.fromisoformat(value) + datetime.timedelta(choices.choice([1, 31, 366])))
    return value.replace("INV", "ORD") if name == "number" and choices.random() < 0.5 else value[:-1] + "x"


def test_every_invented_value_is_flagged_and_no_document_is_lost(run, llm):
    invented = set()
    faults = {3: status(500), 7: status(400), 11: ["no", "fields"]}

    def reply(seed):
        choices = random.Random(seed)
        cells = reply_for(seed)
        for name in [name for name in cells if choices.random() < 0.1]:
            cells[name]["value"] = invent(name, cells[name]["value"], choices)
            invented.add((f"{seed:03}.pdf", name))
        return faults.get(seed % 20, cells)

    script(llm, reply)
    seen = []
    table = run(max_retries=0, progress=seen.append)
    failed = [f"{seed:03}.pdf" for seed in range(COUNT) if seed % 20 in faults]
    assert [entry.source for entry in table.failed] == failed and len(table.rows) == COUNT - len(failed)
    cells = {(row.source, name): cell for row in table.rows for name, cell in row.cells.items()}
    assert {key: cell.status for key, cell in cells.items()} == {
        key: "missing" if key in invented else "found" for key in cells
    }
    assert len(invented & cells.keys()) > COUNT / 10
    assert all(cell.boxes for cell in cells.values() if cell.status == "found")
    assert len(llm.requests) == COUNT == seen[-1].files_done


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"value": values_of(1)["total"], "page": 1}, "missing"),
        ({"value": f"USD {values_of(1)['total']}", "page": "[2]"}, "found"),
        ({"value": 5, "page": 3}, "invalid"),
        ({"value": 5, "page": 0}, "invalid"),
        (5, "invalid"),
        ({"value": True, "page": 1}, "unchecked"),
        ({"value": ["Payable", "later"], "page": 2}, "missing"),
        *(({"value": nothing, "page": 1}, "empty") for nothing in (None, "", "N/A", "not found", [])),
    ],
)
def test_a_cell_is_held_to_the_page_that_the_model_names(run, llm, given, expected):
    script(llm, lambda _: {"total": given})
    cells = run(where=FIRST).rows[0].cells
    assert cells["total"].status == expected and (cells["total"].value is None) == (expected == "empty")
    assert cells["vendor"] == Cell(None, None, [], "empty")


def test_a_pydantic_class_gives_its_types_and_never_its_defaults(run, llm):
    class Invoice(BaseModel):
        vendor: str = Field(alias="Vendor", description="Who sent it")
        date: datetime.date
        total: Decimal = Field(gt=0)
        currency: str = "EUR"

        @field_validator("vendor")
        @classmethod
        def upper(cls, name):
            return name.upper()

    script(llm, lambda seed: reply_for(seed) | ({"total": {"value": -1, "page": 2}} if seed == 2 else {}))
    table = run(Invoice, where={"source": {"$in": ["001.pdf", "002.pdf"]}})
    values = values_of(1)
    assert {name: cell.value for name, cell in table.rows[0].cells.items()} == {
        "vendor": values["vendor"].upper(),
        "date": datetime.date.fromisoformat(values["date"]),
        "total": Decimal(str(values["total"])),
        "currency": None,
    }
    assert "total: Input should be greater than 0" in table.failed[0].reason
    assert "Who sent it" in llm.text() and "EUR" not in llm.text()
    assert json.loads(json.dumps(table.to_dict()))["rows"][0]["cells"]["date"]["value"] == values["date"]


def test_each_document_gives_its_own_best_pages(library, llm):
    llm.script = ["{}"] * 2
    options = {"base_url": llm.url, "model": "vlm", "mode": "text", "k": 2, "max_concurrency": 1}
    extract(library, {"a": "w28", "b": "w12", "c": "w148"}, where={"tags": "y"}, **options)
    old, new = library.pages("old.pdf"), library.pages("new.pdf")
    llm.assert_saw([new[0], new[2]], 0)
    llm.assert_saw([old[1], old[3]], 1)


def test_a_second_run_pays_only_for_what_is_not_done(run, llm, tmp_path):
    script(llm, lambda seed: status(400) if seed == 4 else reply_for(seed))
    assert len(run(where=FEW, resume=tmp_path / "replies").failed) == 1
    with (tmp_path / "replies").open("a") as file:
        file.write('\n["cut short by a ki')

    script(llm)
    for _ in range(2):
        table = run(where=FEW, resume=tmp_path / "replies")
        assert len(table.rows) == 6 and len(llm.requests) == 7
    run({"total": "The net amount"}, where=FIRST, resume=tmp_path / "replies")
    assert len(llm.requests) == 8


def test_requests_are_bounded_and_a_cancel_keeps_what_was_read(run, llm):
    cancel = threading.Event()
    over = threading.Event()

    def reply(seed):
        if len(llm.requests) == 4:
            threading.Timer(0.5, cancel.set).start()
        return reply_for(seed) if seed < 2 else lambda _: over.wait()

    script(llm, reply)
    table = run(where=FEW, max_concurrency=2, cancel=cancel)
    over.set()
    assert (len(table.rows), len(llm.requests)) == (2, 4)
    assert ["cancelled" in entry.reason for entry in table.failed] == [True] * 4


def test_what_cannot_be_used_is_refused_before_any_request(run, llm, tmp_path):
    (tmp_path / "notes.txt").write_text("Mine")
    for options in ({"fields": {}}, {"fields": ["a"]}, {"max_concurrency": 0}, {"resume": tmp_path / "notes.txt"}):
        with pytest.raises(InputError):
            run(**options)
    with pytest.raises(NotFoundError):
        run(where={"year": 1})
    assert not llm.requests and (tmp_path / "notes.txt").read_text() == "Mine"


def test_a_spreadsheet_gets_text_as_text_and_numbers_as_numbers(tmp_path):
    formulas = ["=1+1", " =A1", "+49 30", "@SUM(A1)", "-2+3", "-1+cmd|x", "\t1"]
    plain = [-12.5, "-1,234.50", 'Søn, "two"\nlines']
    rows = [Row("=a.pdf", {"source": Cell(value, status="unchecked")}) for value in formulas + plain]
    Table(["source"], rows, [Entry("b.pdf", "It broke.")]).to_csv(tmp_path / "table.csv")
    with (tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        *read, failed = csv.DictReader(file)
    assert [line["source"] for line in read] == [*(f"'{each}" for each in formulas), *map(str, plain)]
    assert read[0]["_source"] == "'=a.pdf" and (failed["source_status"], failed["error"]) == ("failed", "It broke.")
