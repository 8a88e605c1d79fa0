"""What the clients and the operator did and saw, for the checks to hold the cloud to."""

import contextlib
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import requests

# No listener, or one that was killed in mid-answer.
NO_ANSWER = (requests.ConnectionError, requests.exceptions.ChunkedEncodingError)
# The server or its host has changed since the client looked, or something behind the API is away.
REFUSALS = {400, 404, 409, 503}


@dataclass
class History:
    created: set = field(default_factory=set)
    # Whether each server's delete is known to have been accepted.
    deletes: dict = field(default_factory=dict)
    # When each line was written to a server's disk.
    written: dict = field(default_factory=lambda: defaultdict(dict))
    # The servers that were ever shown in ERROR.
    errors: dict = field(default_factory=dict)
    # The servers that had a guest or a claim on a host while it had no power.
    powered_off: set = field(default_factory=set)
    # When each host that lost its power got it back.
    power_back_at: dict = field(default_factory=dict)
    faults: Counter = field(default_factory=Counter)
    # The transactions that each Galera node was seen to have begun and committed.
    commits: Counter = field(default_factory=Counter)
    last_fault_at: float = 0
    event_log: list = field(default_factory=list)

    def note(self, text):
        self.event_log.append(f"{time.strftime('%T')} {text}")

    def note_fault(self, kind, detail=""):
        self.faults[kind] += 1
        self.last_fault_at = time.monotonic()
        self.note(f"FAULT {kind} {detail}")

    def note_errors(self, servers):
        self.errors |= {server["id"]: server for server in servers if server["status"] == "ERROR"}

    def attempt(self, client, method, path, body=None, **options):
        """The response, if the request was accepted. Without one it may have been carried out all the same."""
        with contextlib.suppress(*NO_ANSWER):
            response = client.request(method, path, body, **options)
            if method != "GET":
                self.note(f"{method} {path} {body or ''}: {response.status_code} {response.text[:200]}")
            assert response.ok or response.status_code in REFUSALS, f"{method} {path}: {response.text}"
            return response if response.ok else None
        return None
