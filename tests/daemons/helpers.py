import contextlib
import io
import socket
import uuid
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from harness import Client
from wharfinger.cli.check import command
from wharfinger.common.errors import SetupError
from wharfinger.common.service.programs import MODULES
from wharfinger.standalone.layout import ADDRESS

ROOT = Path(__file__).parents[2]
KINDS = tuple(MODULES)


def monitor(port):
    return Client(f"http://{ADDRESS}:{port}")


class Scrape:
    def __init__(self, port):
        self.text = monitor(port).get("/metrics", expect=200).text
        self.families = list(text_string_to_metric_families(self.text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the series that have these labels, or None if there is none."""
        values = [
            s.value for s in self.samples if s.name == f"wharfinger_{name}" and labels.items() <= s.labels.items()
        ]
        return sum(values) if values else None


class Manager(contextlib.closing):
    """The end of a notify socket that systemd would hold."""

    def __init__(self, address=None):
        self.env = {"NOTIFY_SOCKET": address or f"@wharfinger-test-{uuid.uuid4()}"}
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.bind(self.env["NOTIFY_SOCKET"].replace("@", "\0"))
        self._lines = []
        super().__init__(self._socket)

    def __enter__(self):
        return self

    def heard(self):
        with contextlib.suppress(BlockingIOError):
            while True:
                self._lines += self._socket.recv(4096).decode().splitlines()
        return self._lines

    def feedings(self):
        return self.heard().count("WATCHDOG=1")

    def status(self):
        return ["", *(line for line in self.heard() if line.startswith("STATUS="))][-1]


class Checked:
    """A run of `wharfinger check`, in this process. `ok`, `warnings` and `failures` have its lines, by subject."""

    def __init__(self, kind, arguments):
        self.passed = True
        with contextlib.redirect_stdout(io.StringIO()) as output:
            try:
                command.run(kind, arguments)
            except SetupError:
                self.passed = False
        self.text = output.getvalue()
        said = {"ok": {}, "warning": {}, "FAILED": {}}
        for grade, subject, text in (line.split(maxsplit=2) for line in self.text.splitlines()):
            said[grade][subject] = f"{said[grade].get(subject, '')} {text}".strip()
        self.ok, self.warnings, self.failures = said.values()
        assert self.passed == (not self.failures), self.text
