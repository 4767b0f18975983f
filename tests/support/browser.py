"""A real browser, offline. Import both fixtures."""

import os
import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_page(browser):
    """Opens a file. The test fails on a console message or a request for anything else."""
    context, noise = browser.new_context(offline=True), []

    def opened(file):
        page, address = context.new_page(), file.resolve().as_uri()
        for event in ("console", "pageerror"):
            page.on(event, lambda message: noise.append(str(message)))
        page.on("request", lambda one: one.url == address or noise.append(one.url))
        page.goto(address)
        return page

    yield opened
    context.close()
    assert noise == []
