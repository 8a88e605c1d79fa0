"""A host's identity: a UUID that the host generates once and keeps."""

import contextlib
import fcntl
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import msgspec

from wharfinger.common.errors import SetupError
from wharfinger.common.model import Id, Name, Value

IDENTITY_FILE = "identity.json"
JOURNAL_FILE = "journal.sqlite"
LOCK_FILE = "lock"
RESTORE = "Restore it: it holds this host's ID."


class Identity(Value, frozen=True):
    id: Id
    name: Name


@contextlib.contextmanager
def lock_identity(state_path: Path, name: str) -> Iterator[Identity]:
    """Load or create the identity, and lock it. Two daemons with one identity could work on the same claim at once."""
    with contextlib.ExitStack() as stack:
        try:
            state_path.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context((state_path / LOCK_FILE).open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            identity = stored(state_path, name) or _create(state_path / IDENTITY_FILE, name)
        except BlockingIOError:
            raise SetupError(f"Another wharfinger-compute is using [DEFAULT] state_path {state_path}.") from None
        except OSError as error:
            raise SetupError(f"[DEFAULT] state_path {state_path} cannot be used: {error.strerror}.") from error
        yield identity


def stored(state_path: Path, name: str) -> Identity | None:
    """None for a host that has never run."""
    path = state_path / IDENTITY_FILE
    if not path.exists():
        # The journal's claims belong to the lost ID, and must not be reported under a new one.
        if path.with_name(JOURNAL_FILE).exists():
            raise SetupError(f"{path} is missing, but this host has run before. {RESTORE}")
        return None
    try:
        identity = msgspec.json.decode(path.read_bytes(), type=Identity)
    except msgspec.DecodeError as error:
        raise SetupError(f"{path} is damaged ({error}). {RESTORE}") from error
    if identity.name != name:
        raise SetupError(
            f"This host is known as {identity.name}, but [DEFAULT] host is now {name}. Under a new name its "
            f"capacity would be counted twice. Set host = {identity.name}."
        )
    return identity


def _create(path: Path, name: str) -> Identity:
    identity = Identity(str(uuid.uuid4()), name)
    temporary = path.with_suffix(".new")
    with temporary.open("wb") as file:
        file.write(msgspec.json.encode(identity))
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)
    return identity
