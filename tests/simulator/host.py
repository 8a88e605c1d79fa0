"""One fake host, as those who stand beside it see and handle it."""

import contextlib
import hashlib
import json
import shutil
import sqlite3
from pathlib import Path

from wharfinger.common.protocol.signing import Signer
from wharfinger.drivers.base import HypervisorUnavailable
from wharfinger.drivers.fake.machine import Machine


class Host:
    def __init__(self, world, folder, name, cell, vcpus, shared_storage):
        self.world, self.name, self.id, self.cell = world, name, world.new_id(), cell
        self.signer = Signer(self.id, hashlib.sha256(self.id.encode()).hexdigest())
        self.path = folder / name
        self.storage = folder / (f"{cell}-disks" if shared_storage else f"{name}-disks")
        self.shared_storage = shared_storage
        self.inventory = {"VCPU": vcpus, "MEMORY_MB": 512 * vcpus, "DISK_GB": vcpus}
        Machine(self.path).make_folders()
        (self.path / "inventory.json").write_text(json.dumps(self.inventory))
        self.off = self.was_wiped = False

    def guests_of(self, server_id):
        """Two, during a resize in place."""
        try:
            first = json.loads((self.path / "guests" / f"{server_id}.json").read_bytes())
        except FileNotFoundError:
            return []
        return [first, *first.get("others", ())]

    def guests(self):
        return {path.stem: self.guests_of(path.stem)[0] for path in sorted((self.path / "guests").iterdir())}

    def put_guest(self, server_id, guest):
        (self.path / "guests" / f"{server_id}.json").write_text(json.dumps(guest))
        self.world.touch(self.name, server_id)

    def crash(self, server_id):
        self.switch(f"crash/{server_id}", True)
        Machine(self.path).crash_guests()
        self.world.touch(self.name, server_id)

    def disks(self):
        return {path for path in self.storage.iterdir() if not path.name.startswith(".")}

    def switch(self, name, on):
        (self.path / name).touch() if on else (self.path / name).unlink(missing_ok=True)
        if name == "off":
            self.off = on
            with contextlib.suppress(HypervisorUnavailable):
                Machine(self.path).require_power()
            self._touch_all()

    def wipe(self):
        """All but its identity. Its storage then has a new ID, which the operator must accept."""
        self.was_wiped = True
        self._touch_all()
        for path in [*(self.path / "guests").iterdir(), *self.path.glob("journal.sqlite*")]:
            path.unlink()
        if not self.shared_storage:
            shutil.rmtree(self.storage)
            self.storage.mkdir()
            self.switch("unmounted", False)
            (self.path / "known-storage").write_text("")

    def unmount(self, on):
        """Not between a wipe and the next start. The operator has told the host to accept any storage that it finds."""
        known = self.path / "known-storage"
        self.switch("unmounted", on and not (known.exists() and not known.read_text()))

    def remember_journal(self):
        """Returns a function that takes the journal back to this moment, as a disk does that loses its cache."""
        with contextlib.closing(sqlite3.connect(self.path / "journal.sqlite")) as journal:
            rows = journal.execute("SELECT * FROM entries").fetchall()

        def go_back():
            with contextlib.closing(sqlite3.connect(self.path / "journal.sqlite")) as journal, journal:
                journal.execute("DELETE FROM entries")
                journal.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)

        return go_back

    def _touch_all(self):
        for path in (self.path / "guests").iterdir():
            self.world.touch(self.name, path.stem)


def is_live(guest):
    return guest["running"] or guest.get("mode") == "paused"


def contents(guest):
    path = Path(guest["disks"])
    return path.read_bytes() if path.exists() else b""
