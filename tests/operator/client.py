"""A cloud as its operator sees it through our own routes."""

import contextlib
import sqlite3

import sqlalchemy as sa

from harness import until

INVENTORY = {"VCPU": 8, "MEMORY_MB": 4096, "DISK_GB": 100}


class Operator:
    def __init__(self, cloud):
        self.cloud, self.admin = cloud, cloud.admin

    def read(self, path):
        return self.admin.compute.read(f"/wharfinger{path}")

    def post(self, path, expect=200, **body):
        return self.admin.compute.post(f"/wharfinger{path}", body, expect=expect).json()

    def findings(self):
        found, marker = [], 0
        while marker is not None:
            page = self.read(f"/audit?marker={marker}")
            found, marker = found + page["findings"], page["next_marker"]
        return found

    def audit(self):
        return {(found["kind"], found["host"], found["server_id"]) for found in self.findings()}

    def wait_until_consistent(self):
        def balanced():
            assert self.findings() == []
            return True

        until(balanced, interval=0.2)

    def settle(self, word, host, server_id, expect=200, **more):
        """Returns what the operator is told."""
        reply = self.post(f"/guests/{word}", expect, host=host, server_id=server_id, **more)
        return reply["message"] if expect == 200 else next(iter(reply.values()))["message"]

    def flavor(self, name, **sizes):
        body = {"flavor": {"name": name, "vcpus": 1, "ram": 512, "disk": 1, **sizes}}
        return self.admin.compute.post("/flavors", body, expect=200).json()["flavor"]["id"]

    @contextlib.contextmanager
    def disabled(self, host):
        (service,) = self.admin.compute.read(f"/os-services?host={host}")["services"]
        self.admin.compute.put(f"/os-services/{service['id']}", {"status": "disabled"}, expect=200)
        try:
            yield
        finally:
            self.admin.compute.put(f"/os-services/{service['id']}", {"status": "enabled"}, expect=200)

    def connect(self):
        """To the API database's file."""
        url = sa.make_url(self.cloud.config("conductor")["api_database"]["connection"])
        return contextlib.closing(sqlite3.connect(url.database, timeout=60, isolation_level=None))

    @contextlib.contextmanager
    def tampered(self, change, undo):
        with self.connect() as database:
            database.execute(change)
            try:
                yield
            finally:
                database.execute(undo)
