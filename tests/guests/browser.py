"""Headless Chromium, driven through its DevTools protocol."""

import base64
import contextlib
import itertools
import json
import os

from websockets.sync.client import connect

from harness import Client, require_programs, until
from harness.machine import spawn
from harness.waiting import TIMEOUT

FLAGS = (
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--no-proxy-server", "--window-size=800,600",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-port=0",
)  # fmt: skip


class Page:
    def __init__(self, devtools):
        self._devtools = devtools
        self._numbers = itertools.count(1)

    def call(self, method, **params):
        number = next(self._numbers)
        self._devtools.send(json.dumps({"id": number, "method": method, "params": params}))
        while (reply := json.loads(self._devtools.recv(TIMEOUT))).get("id") != number:
            pass
        assert "result" in reply, reply
        return reply["result"]

    def evaluate(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def click(self, x, y):
        for event in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=event, x=x, y=y, button="left", clickCount=1)

    def type(self, letters):
        """Lower-case letters, and then Enter."""
        for key, code in (*((letter, f"Key{letter.upper()}") for letter in letters), ("Enter", "Enter")):
            for event in ("keyDown", "keyUp"):
                self.call("Input.dispatchKeyEvent", type=event, key=key, code=code)

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


@contextlib.contextmanager
def browsing(url, folder):
    (chromium,) = require_programs("chromium", package="chromium")
    as_root = ["--no-sandbox"] * (os.geteuid() == 0)
    command = [chromium, *FLAGS, *as_root, f"--user-data-dir={folder}/profile", "about:blank"]
    with spawn(command, folder / "chromium.log") as browser, contextlib.ExitStack() as stack:
        stack.callback(browser.terminate)
        announcement = folder / "profile" / "DevToolsActivePort"
        port = until(lambda: announcement.exists() and announcement.read_text().partition("\n")[0])
        tabs = Client(f"http://127.0.0.1:{port}")
        tab = until(lambda: next((each for each in tabs.read("/json") if each["type"] == "page"), None))
        page = Page(stack.enter_context(connect(tab["webSocketDebuggerUrl"], proxy=None, max_size=None)))
        page.call("Page.navigate", url=url)
        yield page
