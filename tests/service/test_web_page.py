"""The web page in a real browser. Set SCREENSHOTS to a folder to keep pictures of it."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect, sync_playwright

from colpali_rag import PageIndex
from tests.support import DOOR, INPUTS, SAMPLE
from tests.support.colours import pdf, write
from tests.support.llm import status
from tests.support.servers import serving

MARKUP = "<img src=x onerror=alert(1)>"


def shoot(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def upload(page, name, data):
    page.locator("#files").set_input_files({"name": name, "mimeType": "application/pdf", "buffer": data})


def images_loaded(page, selector):
    for image in page.locator(selector).all():
        expect(image).to_have_attribute("src", re.compile("^blob:"))
        expect(image).not_to_have_js_property("naturalWidth", 0)


def visit(page, url, llm, index):
    page.goto(url)
    page.get_by_label("needs its API key").fill("secret")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_have_text("Add a PDF to begin.")
    shoot(page, "empty")

    upload(page, SAMPLE.name, SAMPLE.read_bytes())
    expect(page.locator("#jobs progress")).to_be_visible()
    expect(page.locator("#summary")).to_have_text("5 pages in 1 document")

    page.get_by_label("Question").fill("Which vessel carries the most passengers?")
    page.get_by_label("Question").press("Enter")
    expect(page.locator("#results li").first).to_contain_text("Page 3")
    images_loaded(page, "#results img")
    page.locator("#results button").first.press("Enter")
    expect(page.get_by_role("button", name="Whole query")).to_have_attribute("aria-pressed", "true")
    with page.expect_response(re.compile("heatmap.*word=passengers")) as heatmap:
        page.locator("#words").get_by_role("button", name="passengers").press("Enter")
    assert heatmap.value.ok
    expect(page.locator("#viewer-note")).to_contain_text("Orange marks")
    images_loaded(page, "#viewer-image")
    shoot(page, "heatmap")
    page.keyboard.press("Escape")

    page.get_by_label("Question").fill(DOOR)
    page.get_by_role("button", name="Answer", exact=True).click()
    expect(page.locator("#answer")).to_have_text("The code is 7391 [1].")
    images_loaded(page, "#results img")
    shoot(page, "answer")
    page.locator("#answer button").click()
    expect(page.locator("#viewer-title")).to_have_text("sample-report.pdf, page 4")
    page.keyboard.press("Escape")

    upload(page, f"{MARKUP}.pdf", (INPUTS / "clean.pdf").read_bytes())
    expect(page.locator("#documents")).to_contain_text(f"{MARKUP}.pdf")
    upload(page, f"{MARKUP}.pdf", pdf(1))
    expect(page.locator("#jobs")).to_contain_text(re.compile("replaced", re.IGNORECASE))
    upload(page, f"{MARKUP}.pdf", (INPUTS / "clean.pdf").read_bytes())
    expect(page.locator("#jobs li")).to_have_count(2)
    expect(page.locator("#jobs progress")).to_have_count(0)
    upload(page, f"{MARKUP}broken.pdf", b"")
    expect(page.locator("#jobs .failed")).to_contain_text(f"{MARKUP}broken.pdf: The file is empty")
    page.locator("#filter").select_option(f"{MARKUP}.pdf")
    expect(page.locator("#results li")).to_have_count(1)
    expect(page.locator("#results")).to_contain_text(MARKUP)
    llm.script = [MARKUP, status(401)]
    page.get_by_role("button", name="Answer", exact=True).click()
    expect(page.locator("#answer")).to_have_text(MARKUP)
    assert page.locator("img[src=x]").count() == 0
    llm.assert_saw(index.pages(f"{MARKUP}.pdf"))

    page.set_viewport_size({"width": 375, "height": 900})
    page.get_by_role("button", name="Answer", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("Check the API key")
    expect(page.locator("#answer")).to_be_hidden()
    images_loaded(page, "#results img")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    shoot(page, "phone")


def drop_a_folder(page, folder):
    for side in ("north", "south"):
        write(folder / side / "plan.pdf", 1)
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 50, "y": 50, "data": data})
    for side in ("north", "south"):
        expect(page.locator("#documents")).to_contain_text(f"plans/{side}/plan.pdf")


@pytest.mark.slow
def test_upload_search_heat_map_and_answer(tiny, llm, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on PATH")

    def browse(url):
        expect.set_options(timeout=120_000)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
            page, problems = browser.new_page(viewport={"width": 1200, "height": 760}), []
            page.on("pageerror", lambda error: problems.append(error))
            page.on("request", lambda sent: sent.url.removeprefix("blob:").startswith(url) or problems.append(sent))
            visit(page, url, llm, index)
            drop_a_folder(page, tmp_path / "plans")
        return problems

    settings = {"api_key": "secret", "base_url": llm.url, "llm": "vlm"}
    # In a thread, since Playwright and pytest-asyncio each want this one's event loop.
    with (
        PageIndex(tmp_path / "index", model=tiny) as index,
        serving(index, **settings) as url,
        ThreadPoolExecutor(1) as thread,
    ):
        assert thread.submit(browse, url).result() == []
