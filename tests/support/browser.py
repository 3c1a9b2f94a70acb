"""Steps in the web page. Set SCREENSHOTS to a folder to keep pictures of it."""

import os
import re

import pytest
from playwright.sync_api import expect

DESKTOP = 1200
PHONE = 375
at_both_widths = pytest.mark.parametrize("width", [DESKTOP, PHONE])


def shoot(page, name):
    width = page.viewport_size["width"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}-{width}.png")


def press(page, name):
    """By the keyboard, as nearly everything here is done."""
    page.get_by_role("button", name=name, exact=True).press("Enter")


def enter(page, label, text, key="Enter"):
    field = page.get_by_label(label)
    field.fill(text)
    field.press(key)


def ask(page, question):
    enter(page, "Question", question, "Control+Enter")


def upload(page, **files):
    page.locator("#files").set_input_files(
        [{"name": f"{name}.pdf", "mimeType": "application/pdf", "buffer": data} for name, data in files.items()]
    )


def images_loaded(page, selector):
    for image in page.locator(selector).all():
        expect(image).to_have_attribute("src", re.compile("^blob:"))
        expect(image).not_to_have_js_property("naturalWidth", 0)


def wait_until_sharp(page):
    """The viewer asks for no new picture when it would stretch the one it has by less than 5%."""
    is_sharp = "image => image.complete && image.clientWidth && image.naturalWidth * 1.05 >= image.clientWidth"
    page.wait_for_function(is_sharp, arg=page.query_selector("#viewer-image"))


def drop_a_folder(page, folder):
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 50, "y": 50, "data": data})
