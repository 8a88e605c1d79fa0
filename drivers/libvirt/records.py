"""The host's records of its guests, one file each. A record is created before its guest and removed after it."""

import enum
import logging
import re
from pathlib import Path

import msgspec

from wharfinger.common.model import Value
from wharfinger.drivers.durable_files import sync
from wharfinger.drivers.libvirt.description import Description
from wharfinger.drivers.libvirt.devices.model import Devices
from wharfinger.drivers.libvirt.machine import Machine
from wharfinger.drivers.libvirt.parts import ClaimFiles

LOG = logging.getLogger(__name__)

FILE_NAME = re.compile(r"([0-9a-f-]{36})_([0-9a-f-]{36})\.json")


class Stage(enum.StrEnum):
    # The guest is being created or removed.
    PARTIAL = "partial"
    # The guest is fully created. Its disks may hold its owner's data.
    COMPLETE = "whole"
    # The guest is expected from a live migration, and has not arrived yet.
    AWAITED = "awaited"
    # A live migration has brought a copy, which waits paused for proof that the source has given the guest up.
    HELD = "held"
    # The guest has migrated away. Its disks here are stale, or belong to another host.
    LEFT = "left"


class Crash(enum.StrEnum):
    SEEN = "seen"
    # The guest was powered off after its crash. libvirt goes on naming the crash until the guest starts.
    CLEARED = "cleared"


class Sending(Value, frozen=True, kw_only=True):
    """A live migration from this host, until the guest runs on at one end or the other."""

    # The channel terms for notifying the destination.
    terms: dict[str, str]
    # Whether the guest was running, not paused, before the migration.
    run: bool


class Record(Value, frozen=True, kw_only=True):
    stage: Stage = Stage.PARTIAL
    machine: Machine | None = None
    # None for a guest of release 0.1.0, until a conductor has described it.
    description: Description | None = None
    # None for a guest of release 0.1.0, which has the default files.
    files: ClaimFiles | None = None
    # The devices that the guest should have, and removed ones that the host may still have connected. See
    # operations/host_connections.py.
    devices: Devices = Devices()
    leaving: Devices = Devices()
    # Whether it was running when last seen. libvirt forgets that when the host goes down.
    running: bool = False
    # Set if its last run ended in a crash. libvirt forgets that when libvirtd restarts.
    crash: Crash | None = None
    # The image that it was last booted from, if that was a rescue.
    rescue_image_id: str | None = None
    # Its agent has been asked to freeze its file systems, and has not thawed them yet.
    frozen: bool = False
    # The last non-maskable interrupt that was asked for.
    interrupt_id: str | None = None
    sending: Sending | None = None


class Records:
    """The record files. There is one for each claim, so a server has two during a resize on the same host."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._damaged: set[Path] = set()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def keys(self) -> set[tuple[str, str]]:
        """The server ID and claim ID of each record."""
        return {(ids[1], ids[2]) for path in self._folder.iterdir() if (ids := FILE_NAME.fullmatch(path.name))}

    def get(self, server_id: str, claim_id: str) -> Record | None:
        """Returns None for a missing or damaged record. A damaged file is kept, so that its guest is still listed."""
        path = self._path(server_id, claim_id)
        try:
            return msgspec.json.decode(path.read_bytes(), type=Record)
        except FileNotFoundError:
            return None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if path not in self._damaged:
                self._damaged.add(path)
                LOG.error("%s is damaged (%s). Restore it, or rebuild or delete the server.", path, error)
            return None

    def has(self, server_id: str, claim_id: str) -> bool:
        return self._path(server_id, claim_id).exists()

    def put(self, server_id: str, claim_id: str, record: Record) -> None:
        draft = self._folder / "draft"
        # A volume's connection may hold a password.
        draft.touch(0o600)
        draft.write_bytes(msgspec.json.encode(record))
        sync(draft)
        draft.replace(self._path(server_id, claim_id))
        sync(self._folder)

    def remove(self, server_id: str, claim_id: str) -> None:
        self._path(server_id, claim_id).unlink(missing_ok=True)
        sync(self._folder)

    def _path(self, server_id: str, claim_id: str) -> Path:
        return self._folder / f"{server_id}_{claim_id}.json"
