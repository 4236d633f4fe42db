"""Headless Chromium. Import `browser_page` into a test module to use it."""

import os
import shutil

import pytest


@pytest.fixture
def browser_page():
    """A page that fails the test on a script error, a dialog, or a request for anything but a local file."""
    chromium = shutil.which("chromium")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed.")
    from playwright.sync_api import sync_playwright

    faults = []

    def note_request(request):
        if not request.url.startswith(("file:", "data:")):
            faults.append(f"request for {request.url}")

    def note_dialog(dialog):
        faults.append(f"dialog {dialog.message!r}")
        dialog.dismiss()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1280, "height": 900}, offline=True)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", note_request)
        page.on("dialog", note_dialog)
        yield page
        browser.close()
    assert not faults
