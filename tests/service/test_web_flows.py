"""The web page as a new user meets it: going back, following up, a changing library, and a table."""

import csv
import re
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

from colpali_rag import PageIndex
from colpali_rag.ingest.sync import debounce
from tests.support.browser import PHONE, ask, at_both_widths, enter, press, shoot, upload
from tests.support.colours import pdf, picture, vectors, write
from tests.support.invoices import add_invoices, reply_for, script
from tests.support.llm import chunk, events, status
from tests.support.servers import serving

pytestmark = pytest.mark.slow

# The answer's stream ends as it does when the service dies.
BREAK_THE_NEXT_ANSWER = """() => {
  const real = fetch;
  window.fetch = async (url, options) => {
    if (url !== "ask") return real(url, options);
    window.fetch = real;
    return new Response(new ReadableStream({ start: (stream) => stream.error(new TypeError("network error")) }));
  };
}"""


@at_both_widths
def test_a_conversation_survives_back_follow_ups_and_a_failure(browse, library, llm, width):
    may_end = threading.Event()

    def held(handler):
        events(chunk({"content": 'It says "sheet w12" [1], '}))(handler)
        may_end.wait()
        handler.wfile.write(f"data: {chunk({'content': 'then. 2*42*1 in [2023]'}, 'stop')}\n\n".encode())

    def steps(page):
        turns, answer, viewer = (page.locator(each) for each in ("#turns > li", "#answer", "#viewer"))
        expect(page.locator("#ask")).to_be_visible()
        llm.script = [held]
        ask(page, "Where is 12?")
        answer.get_by_role("button").click()
        expect(page.locator("#evidence")).to_contain_text("once an answer is complete")
        may_end.set()
        expect(page.locator("#evidence .badge")).to_have_text("Printed there")
        expect(page.locator("#marks mark")).to_be_in_viewport()
        page.go_back()
        expect(viewer).to_be_hidden()
        expect(answer).to_have_text('It says "sheet w12" [1], then. 2*42*1 in [2023]')
        expect(turns).to_contain_text("Not printed on its pages: 2; 42; 1; 2023")
        expect(turns).to_contain_text(re.compile(r"Read 3 pages from \d of 4 documents"))
        assert page.evaluate("document.activeElement !== document.body")

        page.locator("#metadata").select_option(label="year: 2025")
        llm.script = ["A long answer.\n\n" * 8]
        enter(page, "Question", "And 140?")
        expect(turns.last).to_contain_text("from 1 of 1 document.")
        assert "in [2023]" in llm.text() and "old.pdf" not in llm.text()
        expect(answer).to_be_in_viewport()
        expect(page.get_by_label("Question")).to_be_in_viewport()
        if width == PHONE:
            assert page.get_by_label("Question").bounding_box()["y"] > answer.bounding_box()["y"]
        shoot(page, "follow-up")

        page.evaluate(BREAK_THE_NEXT_ANSWER)
        enter(page, "Question", "And 148?")
        expect(page.get_by_role("alert")).to_have_text("The service does not answer. Is it still running?")
        shoot(page, "retry")
        press(page, "Retry")
        expect(answer).to_have_text("The code is 7391 [1].")
        expect(turns).to_have_count(3)

    with serving(library, base_url=llm.url, llm="vlm") as url:
        try:
            browse(url, steps, width)
        finally:
            may_end.set()


@at_both_widths
def test_the_library_follows_its_folder_and_its_uploads(browse, in_folder, encoder, tmp_path, width, mocker):
    mocker.patch.object(debounce, "QUIET_SECONDS", 0.2)
    watched = write(tmp_path / "watched" / "a.pdf", 1).parent
    may_go_on = threading.Event()

    def steps(page):
        documents, results = page.locator("#documents"), page.locator("#results li")
        page.on("dialog", lambda dialog: dialog.accept())
        press(page, "Remove a.pdf")
        expect(page.get_by_role("alert")).to_contain_text("It is in the watched folder")
        (watched / "a.pdf").rename(watched / "b.pdf")
        (watched / "bad.pdf").write_bytes(b"%PDF-1.4 nothing %%EOF")
        expect(documents).to_contain_text("b.pdf")
        expect(documents).not_to_contain_text("a.pdf")
        expect(page.locator("#trouble")).to_contain_text("bad.pdf")
        page.locator("#trouble").scroll_into_view_if_needed()
        shoot(page, "watched")
        (watched / "bad.pdf").unlink()
        expect(page.locator("#trouble")).to_be_hidden()

        name, data = 'the "big" one', pdf(2)
        upload(page, **{name: data})
        expect(page.locator("#jobs .accepted")).to_have_count(1)
        upload(page, **{name: data})
        page.locator("#mode").select_option("text")
        enter(page, "Question", "w2")
        expect(page.locator("#status")).to_contain_text("Still searching")
        expect(page.locator("#jobs li")).to_have_count(1)
        may_go_on.set()
        expect(documents).to_contain_text(f"{name}.pdf")
        enter(page, "Question", "w2")
        expect(results).to_contain_text("Page 1")
        upload(page, **{name: pdf(3, 2)})
        press(page, "Replace")
        expect(results).to_contain_text("Page 2")
        press(page, f"Remove {name}.pdf")
        expect(results).to_have_count(0)
        assert page.evaluate("document.activeElement !== document.body")

        press(page, "pictured")
        expect(page.locator("#viewer-image")).to_be_visible()
        expect(page.locator("#download")).to_be_hidden()

    def hold(method):
        real = getattr(index, method)
        mocker.patch.object(index, method, lambda *given, **named: may_go_on.wait() and real(*given, **named))

    with PageIndex(**in_folder, model=encoder, image_size=64) as index:
        index.add_vectors("pictured", [vectors(9)], images=[picture(9)])
        hold("add")
        hold("search")
        with serving(index, watch=watched, watch_root=watched) as url:
            try:
                browse(url, steps, width)
            finally:
                may_go_on.set()


@at_both_widths
def test_a_table(browse, index, llm, width):
    may_go_on = threading.Event()

    def reply(seed):
        if seed > 1:
            may_go_on.wait()
        cells = reply_for(seed) | ({"total": {"value": 1.5, "page": 2}, "vendor": None} if seed == 1 else {})
        return status(400) if seed == 3 else cells

    def steps(page):
        rows = page.locator("#table-rows tr")
        page.get_by_text("Make a table").click()
        page.get_by_label("Fields").fill("vendor\ntotal: The amount due")
        press(page, "Make table")
        expect(rows).to_have_count(2)
        page.reload()
        expect(page.locator("#table-status")).to_have_text("2 of 4 documents read")
        may_go_on.set()
        expect(page.locator("#table-failed")).to_contain_text("003.pdf")
        expect(rows.filter(has_text="001.pdf")).to_contain_text("not found1.5 not printed there")
        shoot(page, "table")
        rows.filter(has_text="000.pdf").get_by_role("button").last.click()
        expect(page.locator("#viewer-title")).to_have_text("000.pdf, page 2")
        expect(page.locator("#marks mark")).to_be_in_viewport()
        shoot(page, "cell")
        page.keyboard.press("Escape")

        script(llm)
        press(page, "Read the rest")
        expect(rows).to_have_count(4)
        with page.expect_download() as saved:
            press(page, "Download CSV")
        lines = csv.DictReader(Path(saved.value.path()).read_text("utf-8-sig").splitlines())
        assert [line["total_status"] for line in lines] == ["found", "missing", "found", "found"]
        assert len(llm.requests) == 5

    add_invoices(index, 4)
    script(llm, reply)
    with serving(index, base_url=llm.url, llm="vlm") as url:
        try:
            browse(url, steps, width)
        finally:
            may_go_on.set()


@at_both_widths
def test_a_result_or_a_picture_finds_more_like_it(browse, library, tmp_path, width):
    picture(268).save(tmp_path / "photo.png")

    def steps(page):
        status, first = page.locator("#status"), page.locator("#results li").first
        enter(page, "Question", "140")
        first.get_by_role("button", name="More like this").press("Enter")
        expect(status).to_contain_text("like new.pdf, page 2")
        expect(page.locator("#results li")).to_have_count(6)
        expect(page.locator("#results li", has_text="new.pdf").filter(has_text="Page 2")).to_have_count(0)
        shoot(page, "more-like-this")
        page.reload()
        expect(status).to_contain_text("like new.pdf, page 2")
        page.go_back()
        expect(page.get_by_label("Question")).to_have_value("140")

        page.locator("#query-image").set_input_files(tmp_path / "photo.png")
        expect(status).to_contain_text("like photo.png")
        expect(first).to_contain_text("scan-b.png")

    with serving(library) as url:
        browse(url, steps, width)
