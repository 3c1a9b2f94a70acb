"""The web page in a real browser."""

import re
import threading
from pathlib import Path

import httpx
import pytest
import typer.main
from playwright.sync_api import expect

from colpali_rag import Document, Limits, PageIndex, cli
from tests.support import DOOR, INPUTS, SAMPLE
from tests.support.browser import (
    DESKTOP,
    PHONE,
    ask,
    at_both_widths,
    drop_a_folder,
    enter,
    images_loaded,
    press,
    shoot,
    upload,
    wait_until_sharp,
)
from tests.support.colours import HeldEncoder, pdf, write
from tests.support.llm import chunk, events, status
from tests.support.servers import serving

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
KEY = "open\u2013sesame"


@at_both_widths
def test_the_key_and_uploads(browse, tmp_path, width, mocker):
    encoder = HeldEncoder()
    may_add = threading.Event()

    def steps(page):
        jobs = page.locator("#jobs")
        for wrong in ("wrong", "wrong\u2013too"):
            with page.expect_response("**/info"):
                enter(page, "needs its API key", wrong)
            expect(page.get_by_role("alert")).to_have_text("Wrong key. Try again.")
        enter(page, "needs its API key", KEY)
        expect(page.locator("#status")).to_have_text("Add a PDF to begin.")
        expect(page.locator("#ask")).to_be_hidden()

        upload(page, a=pdf(1, 2), b=pdf(3))
        expect(jobs.locator(".accepted")).to_have_count(2)
        page.route("**/jobs/*", lambda route: route.abort(), times=1)  # A lost reply is no failure of the file.
        page.reload()
        expect(jobs.locator(".accepted")).to_have_count(2)
        may_add.set()
        expect(page.locator("#summary")).to_have_text("3 pages in 2 documents")
        expect(jobs.locator("li")).to_have_count(0)
        expect(page.locator("#embedding")).to_contain_text("3 pages still to embed")

        locked = (INPUTS / "user_password.pdf").read_bytes()
        upload(page, a=pdf(4), b=pdf(5), locked=locked, long=pdf(1, 2, 3, 4), big=bytes(2**20 + 1), **{MARKUP: b""})
        expect(jobs.locator(".failed")).to_have_count(3)
        expect(jobs).to_contain_text(f"{MARKUP}.pdf: The file is empty")
        flags = set(re.findall(r"--[\w-]+", jobs.inner_text()))
        offered = {flag for each in typer.main.get_command(cli.app).commands["serve"].params for flag in each.opts}
        assert flags == {"--max-pages", "--max-upload-mb"} and flags <= offered and "Limits(" not in jobs.inner_text()
        page.locator("#embedding").scroll_into_view_if_needed()
        shoot(page, "uploads")

        with page.expect_event("dialog") as warning:  # Three files are in this tab alone.
            page.once("dialog", lambda dialog: dialog.dismiss())
            page.evaluate("setTimeout(() => location.reload())")
        assert warning.value.type == "beforeunload" and index.count() == 3
        jobs.get_by_role("button", name="Replace").first.press("Enter")
        expect(jobs).to_contain_text("a.pdf: Replaced an earlier version")
        press(page, "Keep both")
        expect(page.locator("#documents")).to_contain_text("b (2).pdf")
        enter(page, "Password for locked.pdf", "lamp")
        expect(jobs).to_contain_text("The password is wrong")
        enter(page, "Password for locked.pdf", "lantern")
        expect(page.locator("#documents")).to_contain_text("locked.pdf")
        upload(page, long=pdf(6))
        expect(page.locator("#documents")).to_contain_text("long.pdf")
        expect(jobs.locator(".failed")).to_have_count(2)

        drop_a_folder(page, write(tmp_path / "plans" / "north" / "plan.pdf", 1).parents[1])
        expect(page.locator("#documents")).to_contain_text("plans/north/plan.pdf")
        encoder.allow()
        expect(page.locator("#embedding")).to_be_hidden()
        mocker.patch.object(encoder, "encode_pages", side_effect=RuntimeError("The card fell out."))
        upload(page, late=pdf(7))
        expect(page.locator("#trouble")).to_contain_text("The card fell out.")
        expect(jobs.locator(".failed")).to_have_count(2)

    with PageIndex(tmp_path / "index", model=encoder, image_size=64, limits=Limits(max_pages=3)) as index:
        add = index.add
        mocker.patch.object(index, "add", lambda *files, **options: may_add.wait() and add(*files, **options))
        with serving(index, api_key=KEY, max_upload_mb=1) as url:
            try:
                browse(url, steps, width)
            finally:
                may_add.set()
                encoder.allow()


@at_both_widths
def test_searching_and_reading_with_no_answer_server(browse, library, width):
    def steps(page):
        results = page.locator("#results li")
        title = page.locator("#viewer-title")
        enter(page, "Question", "12")
        expect(results).to_have_count(6)
        press(page, "More results")
        expect(results).to_have_count(9)
        expect(results.nth(6).locator("button").first).to_be_focused()
        found = results.all_text_contents()
        page.locator("#metadata").select_option(label="year: 2025")
        expect(results).to_have_count(3)
        page.reload()
        expect(results).to_have_count(3)
        page.go_back()
        expect(results).to_have_text(found)
        page.reload()
        expect(results).to_have_text(found)

        results.first.locator("button").first.press("Enter")
        expect(title).to_have_text("old.pdf, page 2")
        expect(page.locator("#page-count")).to_have_text("of 4")
        page.keyboard.press("ArrowRight")
        expect(title).to_have_text("old.pdf, page 3")
        expect(page.locator("#viewer-note")).to_be_empty()
        page.keyboard.press("+")
        expect(page.locator("#zoom-fit")).to_have_text("150%")
        page.wait_for_function("i => i.naturalWidth >= i.clientWidth", arg=page.query_selector("#viewer-image"))
        enter(page, "Find on this page", "W20")
        expect(page.locator("#marks mark")).to_be_in_viewport()
        with page.expect_download() as saved:
            press(page, "Download original")
        assert saved.value.suggested_filename == "old.pdf"
        assert Path(saved.value.path()).read_bytes() == (library.docs / "old.pdf").read_bytes()
        page.keyboard.press("Escape")
        expect(results.first.locator("button").first).to_be_focused()
        press(page, "new.pdf")
        expect(title).to_have_text("new.pdf, page 1")

    with serving(library) as url:
        browse(url, steps, width)


@at_both_widths
def test_a_conversation(browse, library, llm, width):
    ended = threading.Event()

    def endless(handler):
        events(chunk({"content": "So far ["}), chunk({"content": "1] and"}))(handler)
        ended.wait()

    def steps(page):
        answer = page.locator("#answer")
        turn = page.locator("#turns > li").last
        expect(page.locator("#ask")).to_be_visible()
        llm.script = [f'It says **"sheet w12"** [1]. The sum is 99 [1]. See [7].\n\n{MARKUP} ![a](/b)']
        ask(page, "Where is 12?")
        expect(turn.locator(".badge")).to_have_text(["Printed there", "Not printed there", "No such page"])
        expect(answer.locator("strong")).to_have_text('"sheet w12"')
        expect(answer).to_contain_text(f"{MARKUP} ![a](/b)")

        llm.script = [endless]
        ask(page, "And 20?")
        expect(answer).to_have_text("So far [1] and")
        assert "Where is 12?\nIt says" in llm.text()
        answer.get_by_role("button").click()
        expect(page.locator("#viewer-image")).to_be_visible()
        page.keyboard.press("Escape")
        press(page, "Stop")
        expect(turn).to_contain_text("Stopped. This answer is incomplete")

        llm.script = [events(chunk({"content": "It is"}, "length"), "[DONE]"), "", status(401)]
        ask(page, "More?")
        expect(turn).to_contain_text("cut short")
        assert "So far" not in llm.text()
        page.evaluate("scrollTo(0, 0)")
        shoot(page, "conversation")
        ask(page, "Empty?")
        expect(turn).to_contain_text("There is no answer.")
        expect(page.get_by_role("alert")).to_be_visible()
        ask(page, "Refused?")
        expect(page.get_by_role("alert")).to_contain_text("Check the API key")
        expect(answer).to_be_hidden()

        page.reload()
        expect(page.locator("#turns > li")).to_have_count(5)
        page.locator(".answer .found").press("Enter")
        expect(page.locator("#viewer-title")).to_have_text("old.pdf, page 2")
        expect(page.locator("#marks mark")).to_be_in_viewport()
        page.keyboard.press("Escape")
        assert len(llm.requests) == 5
        press(page, "New conversation")
        ask(page, "Afresh?")
        expect(turn.locator(".badge")).to_be_visible()
        assert len(llm.requests[-1]["messages"]) == 1

    with serving(library, base_url=llm.url, llm="vlm") as url:
        try:
            browse(url, steps, width)
        finally:
            ended.set()


@at_both_widths
@pytest.mark.long
def test_ten_thousand_documents_and_two_of_one_name(browse, index, tmp_path, width, mocker):
    index.add([write(tmp_path / side / "plan.pdf", 1) for side in ("north", "south")])
    listed = index.documents
    more = [Document(f"x/{number:04}.pdf", 1, {"id": number}, "") for number in range(9998)]
    mocker.patch.object(index, "documents", lambda *given, **named: listed(*given, **named) + more)

    def steps(page):
        expect(page.locator("#document-range")).to_have_text("1\u201350 of 10,000")
        assert page.locator("*").count() < 1000
        press(page, "Next documents")
        expect(page.locator("#documents li").first).to_contain_text("x/0048.pdf")
        enter(page, "Find a document", "9997.pdf")
        expect(page.locator("#filter option")).to_have_text(["all documents", "x/9997.pdf"])
        enter(page, "Find a document", "PLAN.pdf")
        expect(page.locator("#documents .link")).to_have_text(["north/plan.pdf", "south/plan.pdf"])
        enter(page, "Question", "1")
        expect(page.locator("#results")).to_contain_text("north/plan.pdf")
        page.locator("#filter").select_option(label="south/plan.pdf")
        expect(page.locator("#results strong")).to_have_text(["[1] south/plan.pdf"])
        page.once("dialog", lambda dialog: dialog.accept())
        press(page, "Remove south/plan.pdf")
        expect(page.locator("#results strong")).to_have_text(["[1] plan.pdf"])

    with serving(index) as url:
        browse(url, steps, width)


def test_heat_maps_and_evidence_with_the_real_model(browse, sample, llm):
    def steps(page):
        enter(page, "Question", "Which vessel carries the most passengers?")
        expect(page.locator("#results li").first).to_contain_text("Page 3")
        page.locator("#results button").first.press("Enter")
        expect(page.get_by_role("button", name="Whole query")).to_have_attribute("aria-pressed", "true")
        with page.expect_response(re.compile("heatmap.*word=passengers")) as heatmap:
            page.locator("#words").get_by_role("button", name="passengers").press("Enter")
        assert heatmap.value.ok
        expect(page.locator("#viewer-note")).to_contain_text("Orange marks")
        for size in (PHONE, DESKTOP):
            page.set_viewport_size({"width": size, "height": 860})
            for _ in range(2):
                press(page, "Zoom in")
            wait_until_sharp(page)
        assert page.locator("#viewer-image").evaluate("image => image.naturalWidth") > 2000
        page.keyboard.press("Escape")

        llm.script = ["Aurora carries the most: 820 passengers, against 640 on Petrel [1]."]
        press(page, "Answer")
        expect(page.locator(".checks")).to_contain_text("Printed there")
        images_loaded(page, "#results img")
        shoot(page, "answer")
        press(page, "[1]")
        expect(page.locator("#marks mark")).to_have_count(2)
        expect(page.get_by_role("button", name="Page only")).to_have_attribute("aria-pressed", "true")
        shoot(page, SAMPLE.stem)  # The README's picture.
        page.keyboard.press("Escape")

        page.set_viewport_size({"width": PHONE, "height": 760})
        press(page, "New conversation")
        ask(page, DOOR)
        expect(page.locator("#answer")).to_have_text("The code is 7391 [1].")
        page.locator("#answer .unchecked").press("Enter")
        expect(page.locator("#viewer-title")).to_have_text("sample-report.pdf, page 4")
        expect(page.locator("#evidence")).to_contain_text("the page has no text")
        expect(page.locator("#marks .region").first).to_be_visible()
        shoot(page, "scan")

    scan = sample.search(DOOR)[0].page
    with serving(sample, base_url=llm.url, llm="vlm") as url:
        browse(url, steps)
        regions = httpx.get(f"{url}/pages/regions", params={"page_id": scan.id, "query": DOOR, "n": 2}, timeout=60)
    assert regions.json() == [list(box) for box in sample.explain(DOOR, scan).regions(2)]
