"""The web page's viewer, for a reader who does not wait for a picture to arrive."""

import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.support.browser import enter, press, wait_until_sharp
from tests.support.colours import colour
from tests.support.servers import serving

pytestmark = pytest.mark.slow

# A microtask after it is given the sharper picture, the browser has dropped the first and not yet read the second.
ZOOM_AT_THE_SECOND_PICTURE = """() => {
  let pictures = 0;
  const zoom = () => ++pictures === 2 && queueMicrotask(() => document.getElementById("zoom-in").click());
  new MutationObserver(zoom).observe(document.getElementById("viewer-image"), { attributeFilter: ["src"] });
}"""
COLOUR_OF_A_CORNER = """image => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d");
  canvas.drawImage(image, -5, -5);
  return [...canvas.getImageData(0, 0, 1, 1).data].slice(0, 3);
}"""

# Not Playwright's routes, which now and then lose the event of a later request.
HOLD_BACK = """path => {
  const real = fetch;
  const released = new Promise((resolve) => (window.release = resolve));
  window.fetch = async (url, options) => {
    if (url.startsWith(`${path}?`)) {
      window.isHeld = true;
      await released;
    }
    return real(url, options);
  };
}"""


@contextmanager
def turning_slowly(page, key, slow_path):
    """Turn the page, and let the requests to `slow_path` go only after the block."""
    page.evaluate(HOLD_BACK, slow_path)
    page.keyboard.press(key)
    page.wait_for_function("() => window.isHeld")
    yield
    page.evaluate("release()")


def test_zooming_while_a_sharper_picture_is_being_read(browse, library):
    def steps(page):
        page.evaluate(ZOOM_AT_THE_SECOND_PICTURE)
        press(page, "old.pdf")
        expect(page.locator("#zoom-fit")).to_have_text("150%")
        wait_until_sharp(page)
        expect(page.locator("#viewer-note")).to_be_empty()

    with serving(library) as url:
        browse(url, steps)


@pytest.mark.parametrize("slow_path", ["pages", "pages/image"])
def test_finding_and_zooming_while_the_next_page_is_on_its_way(browse, library, slow_path):
    def steps(page):
        press(page, "old.pdf")
        expect(page.locator("#page-count")).to_have_text("of 4")
        wait_until_sharp(page)
        with turning_slowly(page, "ArrowRight", slow_path):
            enter(page, "Find on this page", "W12")
            page.wait_for_timeout(300)  # Time for a reply to overtake the page.
            press(page, "Zoom out")
        expect(page.locator("#viewer-note")).to_have_text("1 place marked.")
        expect(page.locator("#marks mark")).to_be_in_viewport()
        wait_until_sharp(page)
        assert page.locator("#viewer-image").evaluate(COLOUR_OF_A_CORNER) == pytest.approx(colour(12), abs=4)

    with serving(library) as url:
        browse(url, steps)


def test_choosing_a_heat_map_while_the_next_page_is_on_its_way(browse, sample):
    def steps(page):
        enter(page, "Question", "Which vessel carries the most passengers?")
        page.locator("#results button").first.press("Enter")
        expect(page.locator("#viewer-note")).to_contain_text("Orange marks")
        asked_for = page.expect_request(re.compile("heatmap.*word=passengers"))
        with asked_for as heat_map, turning_slowly(page, "ArrowLeft", "pages"):
            page.locator("#words").get_by_role("button", name="passengers").press("Enter")
        assert "page%3D2" in heat_map.value.url
        expect(page.locator("#viewer-title")).to_have_text("sample-report.pdf, page 2")

    with serving(sample) as url:
        browse(url, steps)
