"""Headless Chromium and Firefox, neither of which can look up a host.

Import `browser` and `browser_page` into a test module to use Chromium, and also `firefox` and `user` to use both.
"""

import base64
import json
import os
import shutil
import socket
import subprocess
import time

import pytest

_FIREFOX_PREFERENCES = {
    "marionette.port": 0,  # any that is free
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "app.normandy.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "dom.push.connection.enabled": False,
    "browser.region.network.url": "",
    "dom.ipc.processPrelaunch.enabled": False,
}
_KEYS = {"ArrowLeft": "\ue012", "ArrowRight": "\ue014", "Escape": "\ue00c"}


def _program(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    return path or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed.")


@pytest.fixture(scope="module")
def browser():
    chromium = _program("chromium")
    from playwright.sync_api import sync_playwright

    flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=flags) as launched:
        yield launched


@pytest.fixture
def browser_page(browser):
    """A page that fails the test on a script error, a dialog, or a request for anything but a file or the viewer."""
    faults = []

    def note_request(request):
        if not request.url.startswith(("file:", "data:", "blob:", "http://127.0.0.1:")):
            faults.append(f"request for {request.url}")

    def note_dialog(dialog):
        faults.append(f"dialog {dialog.message!r}")
        dialog.dismiss()

    with browser.new_page(viewport={"width": 1280, "height": 900}) as page:
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", note_request)
        page.on("dialog", note_dialog)
        yield page
    assert not faults


def eventually(function, seconds=60):
    """Its first result that is true."""
    deadline = time.monotonic() + seconds
    while not (result := function()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.03)
    return result


class User:
    """What a user does, with a real pointer and real keys, in either browser."""

    def wait_for(self, expression):
        return eventually(lambda: self.evaluate(expression))

    def bounds(self, selector):
        return self.evaluate(f"document.querySelector({json.dumps(selector)}).getBoundingClientRect().toJSON()")

    def click(self, selector):
        self.wait_for(f"!!document.querySelector({json.dumps(selector)})")
        self.evaluate(f"document.querySelector({json.dumps(selector)}).scrollIntoView({{block: 'center'}})")
        place = self.bounds(selector)
        self.drag(centre := (place["x"] + place["width"] / 2, place["y"] + place["height"] / 2), centre)

    def text(self, selector):
        return self.evaluate(f"document.querySelector({json.dumps(selector)})?.innerText")


class Chromium(User):
    def __init__(self, page):
        self._page, self.goto, self.evaluate, self.press = page, page.goto, page.evaluate, page.keyboard.press
        self.point, self.reload, self.screenshot = page.mouse.move, page.reload, page.screenshot

    def drag(self, start, end):
        self.point(*start)
        self._page.mouse.down()
        self.point(*end)
        self._page.mouse.up()

    def scroll(self, x, y, down):
        self.point(x, y)
        self._page.mouse.wheel(0, down)

    def resize(self, width):
        self._page.set_viewport_size({"width": width, "height": 900})


class Firefox(User):
    """By Marionette, which is built in, so no driver is needed. A message is its length, a colon and JSON."""

    def __init__(self, connection):
        self._stream = connection.makefile("rwb")
        self._receive()
        self._send("NewSession")

    def _receive(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def _send(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        *_, error, result = self._receive()
        assert not error, error["message"]
        return result.get("value")

    def _act(self, kind, *actions):
        self._send("PerformActions", actions=[{"type": kind, "id": kind, "actions": actions}])

    def goto(self, url):
        self._send("Navigate", url=url)

    def reload(self):
        self._send("Refresh")

    def evaluate(self, expression):
        return self._send("ExecuteScript", script=f"return {expression}", args=[])

    def press(self, key):
        self._act("key", *({"type": kind, "value": _KEYS.get(key, key)} for kind in ("keyDown", "keyUp")))

    def point(self, x, y):
        self._act("pointer", {"type": "pointerMove", "x": round(x), "y": round(y), "duration": 0})

    def drag(self, start, end):
        for place, kind in (start, "pointerDown"), (end, "pointerUp"):
            self.point(*place)
            self._act("pointer", {"type": kind, "button": 0})

    def scroll(self, x, y, down):
        self._act("wheel", {"type": "scroll", "x": round(x), "y": round(y), "deltaX": 0, "deltaY": down})

    def resize(self, width):
        self._send("SetWindowRect", width=width, height=1000)

    def screenshot(self):
        return base64.b64decode(self._send("TakeScreenshot", full=False))


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    program, profile = _program("firefox-esr", "firefox"), tmp_path_factory.mktemp("firefox")
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _FIREFOX_PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    environment = os.environ | {"HOME": str(profile), "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port = eventually(lambda: (file := profile / "MarionetteActivePort").exists() and file.read_text())
            with socket.create_connection(("127.0.0.1", int(port)), timeout=60) as connection:
                yield Firefox(connection)
        finally:
            process.terminate()


@pytest.fixture(params=["chromium", "firefox"])
def user(request):
    is_firefox = request.param == "firefox"
    chosen = request.getfixturevalue("firefox") if is_firefox else Chromium(request.getfixturevalue("browser_page"))
    chosen.resize(1280)
    return chosen
