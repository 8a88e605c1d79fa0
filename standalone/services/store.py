"""Records that are read from memory and written through to one SQLite file, which one process holds at a time."""

import contextlib
import sqlite3
import threading
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.standalone.services.records import KINDS, Record

R = TypeVar("R", bound=Record)

# Long enough for a process that was just killed to release the file.
LOCK_WAIT_SECONDS = 2
OPENING = (
    "PRAGMA locking_mode = EXCLUSIVE",
    "PRAGMA journal_mode = WAL",
    "PRAGMA synchronous = FULL",
    "CREATE TABLE IF NOT EXISTS records (kind TEXT, id TEXT, body BLOB NOT NULL, PRIMARY KEY (kind, id))",
)
UPSERT = "INSERT INTO records VALUES (?, ?, ?) ON CONFLICT (kind, id) DO UPDATE SET body = excluded.body"


class Change:
    def __init__(self) -> None:
        self.records: dict[tuple[type[Record], str], Record | None] = {}

    def put(self, record: R) -> R:
        self.records[type(record), record.id] = record
        return record

    def drop(self, record: Record) -> None:
        self.records[type(record), record.id] = None


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._write_lock = threading.Lock()
        self._records: dict[type[Record], dict[str, Any]] = {kind: {} for kind in KINDS}
        self._holders: dict[Hashable, str] = {}
        path = folder / "services.sqlite"
        try:
            self._open(path)
        except OSError as error:
            raise SetupError(f"Cannot open {path}: {error.strerror}.") from error
        except (sqlite3.Error, msgspec.DecodeError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise SetupError(f"The built-in services are already running on {folder}.") from error
            raise SetupError(f"Cannot read {path}: {error}.") from error

    def get(self, kind: type[R], record_id: str | None) -> R | None:
        record: R | None = self._records[kind].get(record_id or "")
        return record

    def all(self, kind: type[R]) -> list[R]:
        """Oldest first."""
        return list(self._records[kind].values())

    def holder(self, key: Hashable) -> str | None:
        """The ID of the record that holds a name or address."""
        return self._holders.get(key)

    @contextlib.contextmanager
    def change(self) -> Iterator[Change]:
        """A transaction. Only one runs at a time, and its writes become visible atomically at its end."""
        with self._write_lock:
            change = Change()
            yield change
            if change.records:
                self._commit(change)
            for (kind, record_id), record in change.records.items():
                self._remember(kind, record_id, record)

    def close(self) -> None:
        with self._write_lock:
            self._database.close()

    def _open(self, path: Path) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Opening and closing a file that exists would drop any lock that this process has on it.
        with contextlib.suppress(FileExistsError):
            path.touch(mode=0o600, exist_ok=False)
        with contextlib.ExitStack() as undo:
            self._database = sqlite3.connect(path, timeout=LOCK_WAIT_SECONDS, check_same_thread=False)
            undo.callback(self._database.close)
            for statement in OPENING:
                self._database.execute(statement)
            for kind in KINDS:
                rows = self._database.execute("SELECT body FROM records WHERE kind = ? ORDER BY rowid", [KINDS[kind]])
                for (body,) in rows.fetchall():
                    record = msgspec.json.decode(body, type=kind)
                    self._remember(kind, record.id, record)
            undo.pop_all()

    def _commit(self, change: Change) -> None:
        try:
            with self._database:
                for (kind, record_id), record in change.records.items():
                    key = (KINDS[kind], record_id)
                    if record is None:
                        self._database.execute("DELETE FROM records WHERE kind = ? AND id = ?", key)
                    else:
                        self._database.execute(UPSERT, (*key, msgspec.json.encode(record)))
        except (sqlite3.OperationalError, sqlite3.ProgrammingError) as error:
            raise Unreachable(f"The store of the built-in services cannot be written: {error}") from error

    def _remember(self, kind: type[Record], record_id: str, record: Record | None) -> None:
        """Readers take no lock, so a record or key that stays is never missing, even for a moment."""
        records = self._records[kind]
        before = set(records[record_id].unique_keys()) if record_id in records else set()
        held = set() if record is None else set(record.unique_keys())
        if record is None:
            records.pop(record_id, None)
        else:
            records[record_id] = record
        self._holders.update(dict.fromkeys(held, record_id))
        for key in before - held:
            del self._holders[key]
