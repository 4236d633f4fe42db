"""Headless Chromium. Import `browser` and `browser_page` into a test module to use it."""

import os
import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as launched:
        yield launched


@pytest.fixture
def browser_page(browser):
    """A page that fails the test on a script error, a dialog, or a request for anything but a local file."""
    faults = []

    def note_request(request):
        if not request.url.startswith(("file:", "data:")):
            faults.append(f"request for {request.url}")

    def note_dialog(dialog):
        faults.append(f"dialog {dialog.message!r}")
        dialog.dismiss()

    with browser.new_page(viewport={"width": 1280, "height": 900}, offline=True) as page:
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", note_request)
        page.on("dialog", note_dialog)
        yield page
    assert not faults
