"""What a host must remember across its own restarts: for each claim, the highest epoch seen and the last report.

An entry is on disk before the host acts on it or speaks of it. Entries of guests that are gone stay for ever, so that
an order delayed by any length of time cannot bring one back.
"""

import contextlib
import os
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import msgspec

from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.common.model import Value
from wharfinger.common.protocol.messages import Outcome, Report
from wharfinger.common.protocol.operator_calls import Origin

SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    -- 256 KiB, since the live entries are in memory anyway.
    PRAGMA cache_size = -256;
    CREATE TABLE IF NOT EXISTS entries (claim_id TEXT PRIMARY KEY, gone INTEGER NOT NULL, entry BLOB NOT NULL);
    CREATE INDEX IF NOT EXISTS live_entries ON entries (gone) WHERE gone = 0;
"""
RESERVE_BYTES = 4 * 2**20
SLICE_BYTES = 64 * 2**10
NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
# Nobody else should hold its lock, and heartbeats wait meanwhile.
LOCK_SECONDS = 0.05
REPAIR = "Stop the daemon, remove the journal's files, and start it: its guests carry on."


class JournalFailed(Unreachable):
    pass


class Reserve:
    """Room that is kept for the journal. Without it a host with a full disk could take no order to remove a guest."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._whole = False
        self.refill()

    def refill(self) -> None:
        if not self._whole:
            with contextlib.suppress(OSError), self._path.open("ab") as file:
                os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)
                self._whole = True

    def spend(self) -> bool:
        """A slice at a time, since guests take whatever is free. False if nothing is left."""
        self._whole = False
        with contextlib.suppress(OSError):
            if size := self._path.stat().st_size:
                os.truncate(self._path, max(0, size - SLICE_BYTES))
                return True
        return False


class Entry(Value, frozen=True, kw_only=True):
    claim_id: str
    epoch: int
    report: Report | None = None
    # The claim has passed to another host. Only a later epoch brings it back.
    disowned: bool = False
    # Carried over from the claim's last entry, for as long as there is a guest.
    origin: Origin | None = None

    def may_be_about(self, server_id: str) -> bool:
        """A guest that was cloned on the hypervisor bears its original's claim, under another server's ID."""
        return self.report is None or self.report.server_id == server_id

    @property
    def gone(self) -> bool:
        return self.report is not None and self.report.outcome is Outcome.GONE


_decode = msgspec.json.Decoder(Entry).decode


class Journal:
    # Why the last write failed, and damage, which no later write makes good.
    _failure: str | None = None
    _damage: str | None = None

    def __init__(self, path: Path, reserve: Reserve | None = None) -> None:
        self._reserve = reserve
        try:
            # A move's report holds the ticket to a guest's disks. SQLite gives its other files this one's mode.
            path.touch(0o600)
            self._connection = sqlite3.connect(path, LOCK_SECONDS, check_same_thread=False)
            self._connection.executescript(SCHEMA)
            rows = self._connection.execute("SELECT claim_id, entry FROM entries WHERE gone = 0")
            self.live: dict[str, Entry] = {claim_id: _decode(entry) for claim_id, entry in rows}
        except (OSError, sqlite3.Error, msgspec.DecodeError) as error:
            raise SetupError(f"The journal {path} cannot be read: {error}. If it is damaged, remove it.") from error
        with contextlib.suppress(JournalFailed), self._trying("read"):
            if self._connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("it fails SQLite's check")

    @property
    def problem(self) -> str | None:
        return self._damage or self._failure

    def probe(self) -> None:
        """Find out whether it can be written."""
        self.try_record([Entry(claim_id="probe", epoch=0, disowned=True)])

    def get(self, claim_id: str) -> Entry | None:
        if claim_id in self.live:
            return self.live[claim_id]
        with self._trying("read"):
            row = self._connection.execute("SELECT entry FROM entries WHERE claim_id = ?", [claim_id]).fetchone()
            return _decode(row[0]) if row else None

    def reports(self) -> list[Report]:
        return [entry.report for entry in self.live.values() if entry.report]

    def try_record(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """Returns those that it has written. If that is not all, `problem` says why."""
        with contextlib.suppress(JournalFailed):
            self.record(entries)
            return entries
        # A damaged page stops only the entries that lie on it.
        alone = entries if self._damage and len(entries) > 1 else ()
        return [entry for entry in alone if self.try_record([entry])]

    def record(self, entries: Collection[Entry]) -> None:
        if not entries:
            return
        entries = [self._with_origin(entry) for entry in entries]
        rows = [(entry.claim_id, entry.gone or entry.disowned, msgspec.json.encode(entry)) for entry in entries]
        with self._trying("written"):
            self._write(rows)
        self._failure = None
        for entry in entries:
            if entry.gone or entry.disowned:
                self.live.pop(entry.claim_id, None)
            else:
                self.live[entry.claim_id] = entry

    def _write(self, rows: list[tuple[str, bool, bytes]]) -> None:
        while True:
            try:
                with self._connection:
                    self._connection.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)
                break
            except sqlite3.OperationalError as error:
                if not (error.sqlite_errorcode in NO_ROOM and self._reserve and self._reserve.spend()):
                    raise
        if self._reserve:
            self._reserve.refill()

    @contextlib.contextmanager
    def _trying(self, done: str) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            self._failure = f"The host's journal cannot be {done}: {error}."
            raise JournalFailed(self._failure) from error
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            self._damage = f"The host's journal is damaged: {error}. {REPAIR}"
            raise JournalFailed(self._damage) from error

    def _with_origin(self, entry: Entry) -> Entry:
        last = self.live.get(entry.claim_id)
        if last is None or entry.origin or entry.gone or entry.disowned:
            return entry
        return msgspec.structs.replace(entry, origin=last.origin)

    def close(self) -> None:
        self._connection.close()
