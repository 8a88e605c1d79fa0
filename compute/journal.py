"""The host's journal, which survives restarts: for each claim, the highest epoch seen and the last report.

An entry is written to disk before the host acts on it or reports it. Entries of deleted guests are kept forever, so
that a delayed order can never recreate a guest.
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
DISK_FULL_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
# Short, because no other process should hold the lock, and waiting for it delays heartbeats.
LOCK_SECONDS = 0.05
REPAIR = "Stop the daemon, remove the journal's files, and start it: its guests keep running."


class JournalFailed(Unreachable):
    """The journal cannot be read or written."""


class DiskReserve:
    """Disk space reserved for the journal.

    Without it, a host with a full disk could not accept an order to delete a guest.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._full = False
        self.refill()

    def refill(self) -> None:
        if not self._full:
            with contextlib.suppress(OSError), self._path.open("ab") as file:
                os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)
                self._full = True

    def release_slice(self) -> bool:
        """Free only a small part, because guests use up any free space. Returns False if nothing is left."""
        self._full = False
        with contextlib.suppress(OSError):
            if size := self._path.stat().st_size:
                os.truncate(self._path, max(0, size - SLICE_BYTES))
                return True
        return False


class Entry(Value, frozen=True, kw_only=True):
    claim_id: str
    epoch: int
    report: Report | None = None
    # Another host has taken over the claim. Only an order with a later epoch brings it back.
    disowned: bool = False
    # Carried over from the claim's last entry, for as long as there is a guest.
    origin: Origin | None = None

    def may_be_about(self, server_id: str) -> bool:
        """A guest that was cloned on the hypervisor has the original's claim ID, but another server ID."""
        return self.report is None or self.report.server_id == server_id

    @property
    def gone(self) -> bool:
        return self.report is not None and self.report.outcome is Outcome.GONE


_decode = msgspec.json.Decoder(Entry).decode


class Journal:
    # `_failure` is why the last write failed. `_damage` is corruption, which a later successful write does not clear.
    _failure: str | None = None
    _damage: str | None = None

    def __init__(self, path: Path, reserve: DiskReserve | None = None) -> None:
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
        with contextlib.suppress(JournalFailed), self._translating_errors("read"):
            if self._connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("it fails SQLite's check")

    @property
    def problem(self) -> str | None:
        return self._damage or self._failure

    def probe(self) -> None:
        """Test whether the journal can be written."""
        self.try_record([Entry(claim_id="probe", epoch=0, disowned=True)])

    def get(self, claim_id: str) -> Entry | None:
        if claim_id in self.live:
            return self.live[claim_id]
        with self._translating_errors("read"):
            row = self._connection.execute("SELECT entry FROM entries WHERE claim_id = ?", [claim_id]).fetchone()
            return _decode(row[0]) if row else None

    def reports(self) -> list[Report]:
        return [entry.report for entry in self.live.values() if entry.report]

    def try_record(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """Returns the entries that were written. If some were not, `problem` says why."""
        with contextlib.suppress(JournalFailed):
            self.record(entries)
            return entries
        # A damaged page affects only the entries on that page, so try each entry separately.
        alone = entries if self._damage and len(entries) > 1 else ()
        return [entry for entry in alone if self.try_record([entry])]

    def record(self, entries: Collection[Entry]) -> None:
        """Write the entries in one transaction that is flushed to disk, and then update `live`.

        Each replaces its claim's earlier entry, but inherits its origin. If the disk is full, the reserve is released
        slice by slice. Raises JournalFailed if the write fails. `live` is then unchanged, and `problem` says why.
        """
        if not entries:
            return
        entries = [self._with_origin(entry) for entry in entries]
        rows = [(entry.claim_id, entry.gone or entry.disowned, msgspec.json.encode(entry)) for entry in entries]
        with self._translating_errors("written"):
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
                if not (error.sqlite_errorcode in DISK_FULL_CODES and self._reserve and self._reserve.release_slice()):
                    raise
        if self._reserve:
            self._reserve.refill()

    @contextlib.contextmanager
    def _translating_errors(self, done: str) -> Iterator[None]:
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
