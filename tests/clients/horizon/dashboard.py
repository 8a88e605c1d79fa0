"""What a user does on Horizon's pages. Selectors are jQuery's, which every page has."""

import json

from harness import until

POLL_SECONDS = 0.5
# noVNC gives the reason for a closed connection only to the browser's log.
KEEP_ERRORS = "console.error = text => { document.documentElement.dataset.errors += text; }"


class Dashboard:
    def __init__(self, page, url):
        self.page, self.url = page, url
        # In a narrow window, Horizon folds its menus away.
        page.call("Emulation.setDeviceMetricsOverride", width=1400, height=1000, deviceScaleFactor=1, mobile=False)
        page.call("Page.enable")
        page.call("Page.addScriptToEvaluateOnNewDocument", source=KEEP_ERRORS)

    def log_in(self, auth):
        self.page.call("Network.clearBrowserCookies")
        self.open("/auth/login/?next=/project/instances/")
        self.fill("#id_username", auth["username"])
        self.fill("#id_password", auth["password"])
        self.submit("#loginBtn")
        self.text("#instances")

    def open(self, path):
        self._load(lambda: self.page.call("Page.navigate", url=self.url + path))

    def submit(self, selector):
        """Click something that leads to another page."""
        self._load(lambda: self.click(selector))

    def click(self, selector):
        self._on(f"{selector}:visible:not(:disabled, .disabled)", "element.click()")

    def fill(self, selector, value):
        events = "for (const type of ['input', 'change']) element.dispatchEvent(new Event(type, {bubbles: true}))"
        self._on(selector, f"element.value = {json.dumps(value)}; {events}")

    def choose(self, selector, label):
        option = f"{selector} option:contains({json.dumps(label)})"
        self.fill(selector, self._on(option, "result = element.value"))

    def text(self, selector):
        return " ".join(self._on(f"{selector}:visible", "result = element.innerText").split())

    def row(self, table, name):
        """The selector of the row that has this text."""
        return f"#{table} tbody tr:contains({json.dumps(name)})"

    def act(self, row, label):
        """Choose from the row's actions, which are in a menu but for the first."""
        self._on(f"{row} .actions_column :contains({json.dumps(label)}):not(div, ul, li, span)", "element.click()")

    def in_frame(self, expression):
        """Evaluate in the page's only frame. That has another origin, so a script of the page cannot read it."""
        frames = self.page.call("Page.getFrameTree")["frameTree"].get("childFrames")
        assert frames
        world = self.page.call("Page.createIsolatedWorld", frameId=frames[0]["frame"]["id"])["executionContextId"]
        return self.page.call("Runtime.evaluate", expression=expression, contextId=world)["result"].get("value", "")

    def _load(self, leave):
        self.page.evaluate("window.isOld = true")
        leave()
        self._until("!window.isOld && document.readyState === 'complete'")

    def _on(self, selector, script):
        """Wait for the first match, and run the script on it as `element`. Returns what it puts in `result`."""
        found = f"const element = window.jQuery?.({json.dumps(selector)})[0]; if (!element) return null"
        return self._until(f"(() => {{ {found}; let result = null; {script}; return [result]; }})()")[0]

    def _until(self, expression):
        """An error that Horizon shows ends the wait at once."""

        def value():
            if errors := self.page.evaluate("window.jQuery?.('.alert-danger:visible').text().trim()"):
                raise RuntimeError(f"Horizon shows: {errors}")
            found = self.page.evaluate(expression)
            assert found, expression
            return found

        return until(value, interval=POLL_SECONDS)
