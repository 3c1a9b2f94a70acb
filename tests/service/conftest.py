import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import DESKTOP
from tests.support.servers import serving


@pytest.fixture
def connect(index):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            httpx.Client(base_url=stack.enter_context(serving(index, **settings)), timeout=120)
        )


@pytest.fixture(scope="module")
def browse():
    """Run a function of a page. In a thread, since Playwright and pytest-asyncio each want this one's event loop."""
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    stack = ExitStack()

    def launch():
        expect.set_options(timeout=60_000)
        playwright = stack.enter_context(sync_playwright())
        return playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])

    def visit(url, steps, width):
        problems = []
        with browser.new_context(viewport={"width": width, "height": 860}) as context:
            page = context.new_page()
            page.set_default_timeout(60_000)
            page.on("pageerror", lambda error: problems.append(error))
            page.on("console", lambda line: "Security Policy" in line.text and problems.append(line))
            page.on("request", lambda sent: sent.url.removeprefix("blob:").startswith(url) or problems.append(sent))
            page.goto(url)
            steps(page)
        assert problems == []

    with ThreadPoolExecutor(1) as thread:
        browser = thread.submit(launch).result()
        yield lambda url, steps, width=DESKTOP: thread.submit(visit, url, steps, width).result()
        thread.submit(stack.close).result()
