"""A host's identity: the ID and key that it was enrolled with, and the state folder that belongs to that ID."""

import contextlib
import fcntl
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import msgspec
from oslo_config import cfg

from wharfinger.common.bus import host_access
from wharfinger.common.config import loading
from wharfinger.common.errors import SetupError
from wharfinger.common.model import Id, Name, Value
from wharfinger.common.protocol.signing import Signer

IDENTITY_FILE = "identity.json"
JOURNAL_FILE = "journal.sqlite"
LOCK_FILE = "lock"
RESTORE = "Restore it: it ties this folder to the host."


class Identity(Value, frozen=True):
    id: Id
    name: Name
    # Generated with the folder. Release 0.1.0 did not store one.
    installation_id: Name | None = None


def enrolled_signer(conf: cfg.ConfigOpts) -> Signer:
    """A login other than the enrolled one may have rights on other hosts' queues, or be one for the top bus."""
    host_id = loading.require(conf, "enrolment", "host_id")
    if not conf.transport_url.partition("://")[2].startswith(f"{host_access.user(host_id)}:"):
        raise SetupError(
            f"[DEFAULT] transport_url must have the user {host_access.user(host_id)}, which `wharfinger host enrol` "
            "created. A host must hold no other credential for a bus."
        )
    return Signer(host_id, conf.enrolment.private_key)


@contextlib.contextmanager
def lock_identity(state_path: Path, name: str, host_id: str) -> Iterator[Identity]:
    """Load or create the identity, and lock it. Two daemons with one identity could work on the same claim at once."""
    with contextlib.ExitStack() as stack:
        try:
            state_path.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context((state_path / LOCK_FILE).open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            identity = stored(state_path, name, host_id) or _create(state_path / IDENTITY_FILE, name, host_id)
        except BlockingIOError:
            raise SetupError(f"Another wharfinger-compute is using [DEFAULT] state_path {state_path}.") from None
        except OSError as error:
            raise SetupError(f"[DEFAULT] state_path {state_path} cannot be used: {error.strerror}.") from error
        yield identity


def stored(state_path: Path, name: str, host_id: str) -> Identity | None:
    """Like `read`, but refuses the folder of another host."""
    identity = read(state_path)
    if identity and identity.name != name:
        raise SetupError(
            f"This host is known as {identity.name}, but [DEFAULT] host is now {name}. Under a new name its "
            f"capacity would be counted twice. Set host = {identity.name}."
        )
    if identity and identity.id != host_id:
        raise SetupError(
            f"This host has run with the ID {identity.id}, but is now enrolled as {host_id}. Enrol it again, with "
            f"--id {identity.id}."
        )
    return identity


def read(state_path: Path) -> Identity | None:
    """None for a host that has never run."""
    path = state_path / IDENTITY_FILE
    if not path.exists():
        # The journal's claims belong to the lost identity, and must not be reported under a new one.
        if path.with_name(JOURNAL_FILE).exists():
            raise SetupError(f"{path} is missing, but this host has run before. {RESTORE}")
        return None
    try:
        return msgspec.json.decode(path.read_bytes(), type=Identity)
    except msgspec.DecodeError as error:
        raise SetupError(f"{path} is damaged ({error}). {RESTORE}") from error


def _create(path: Path, name: str, host_id: str) -> Identity:
    identity = Identity(host_id, name, installation_id=str(uuid.uuid4()))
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
