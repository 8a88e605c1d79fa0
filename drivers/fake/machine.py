"""The folder of one fake host. The other end of a move opens it too, so it is locked across processes."""

import contextlib
import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import msgspec

from wharfinger.common.model import Power
from wharfinger.drivers.base import DriverError, HypervisorUnavailable
from wharfinger.drivers.fake import files

HOLD_POLL_SECONDS = 0.05
POWER_WAS_CUT = ".power-was-cut"


class FakeGuest(msgspec.Struct, frozen=True, kw_only=True):
    vcpus: int = 0
    memory_mb: int = 0
    running: bool = False
    claim_id: str | None = None
    disks: str = ""
    # The size in MiB of each local disk, by name.
    local_disks: dict[str, int] = {}
    ports: tuple[str, ...] = ()
    # The size in GB of each volume, by ID.
    volumes: dict[str, int] = {}
    # The attachment through which the host reaches each.
    exports: dict[str, str] = {}
    # Refines `running`: the guest is rescued, paused, suspended or crashed.
    mode: Power | None = None
    lost_power: bool = False
    boots: int = 0
    frozen: bool = False
    # The ID of each non-maskable interrupt that it has got. It has no kernel to panic.
    interrupts: tuple[str, ...] = ()
    # The users whose password was set.
    passwords_set: tuple[str, ...] = ()
    # Set until a live migration has made it this host's.
    incoming: Literal["open", "closed", "held"] | None = None
    # The guest's earlier power state, once a live migration has stopped it here.
    leaving: Power | None = None
    # That migration has switched.
    left: bool = False
    # During a resize in place, the server's other guest.
    others: tuple["FakeGuest", ...] = ()

    @property
    def power(self) -> Power:
        if self.incoming:
            return Power.HELD if self.incoming == "held" else Power.ABSENT
        if self.running:
            return Power.RESCUED if self.mode is Power.RESCUED else Power.RUNNING
        return self.mode if self.mode in (Power.PAUSED, Power.SUSPENDED, Power.CRASHED) else Power.STOPPED

    def with_power(self, power: Power, **changes: object) -> "FakeGuest":
        settings = {
            "running": power in (Power.RUNNING, Power.RESCUED),
            "mode": None if power in (Power.RUNNING, Power.STOPPED) else power,
            "lost_power": False,
            "frozen": False,
            "leaving": None,
        }
        return msgspec.structs.replace(self, **settings | changes)

    def with_others(self) -> list["FakeGuest"]:
        return [msgspec.structs.replace(self, others=()), *self.others] if self.others else [self]


_decode = msgspec.json.Decoder(FakeGuest).decode


class Machine:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._guests = f"{root}/guests"
        self._threads = threading.RLock()
        self._held = False
        self._listed: dict[str, tuple[object, list[FakeGuest]]] = {}

    @property
    def off(self) -> bool:
        return files.exists(f"{self.root}/off")

    @property
    def cut(self) -> bool:
        return files.exists(f"{self.root}/cut")

    def make_folders(self) -> None:
        for folder in ("guests", "fail", "hold", "crash"):
            if not files.exists(path := f"{self.root}/{folder}"):
                os.makedirs(path, exist_ok=True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with self._threads:
            if self._held:
                yield
                return
            folder = os.open(self.root, os.O_RDONLY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)
                self._held = True
                yield
            finally:
                self._held = False
                os.close(folder)

    def require_power(self) -> None:
        if not self.off:
            return
        with self.locked():
            for server_id, guests in self.survey().items():
                for guest in guests:
                    if guest.power.live or (guest.leaving and not guest.left):
                        self.put(server_id, guest.with_power(Power.STOPPED, lost_power=True))
                    elif guest.incoming == "open":
                        self.put(server_id, msgspec.structs.replace(guest, incoming="closed"))
                    elif guest.incoming == "held" and not guest.lost_power:
                        self.put(server_id, msgspec.structs.replace(guest, lost_power=True))
        raise HypervisorUnavailable("The fake host is powered off.")

    def crash_guests(self) -> None:
        """Each file in crash/ ends the running guest of the server that it names, and is then removed."""
        with contextlib.suppress(FileNotFoundError):
            for server_id in sorted(os.listdir(f"{self.root}/crash")):
                with self.locked(), contextlib.suppress(DriverError):
                    for guest in self.read(server_id):
                        if guest.power.live:
                            self.put(server_id, guest.with_power(Power.CRASHED))
                files.remove(f"{self.root}/crash/{server_id}")

    def hold(self, step: str, unless: Callable[[], bool] = lambda: False) -> None:
        self.require_power()
        while self.holds(step) and not unless():
            time.sleep(HOLD_POLL_SECONDS)
            self.require_power()

    def holds(self, step: str) -> bool:
        return files.exists(f"{self.root}/hold/{step}")

    def cut_power(self) -> None:
        (self.root / "off").touch()
        (self.root / POWER_WAS_CUT).touch()

    def notice_power_cut(self) -> None:
        """Fail one poll after `cut_power`, so that the daemon gets a new boot ID however soon `off` is removed."""
        if files.exists(mark := f"{self.root}/{POWER_WAS_CUT}"):
            files.remove(mark)
            self.require_power()
            raise HypervisorUnavailable("The fake host has lost its power.")

    def fails(self, step: str) -> bool:
        return files.exists(f"{self.root}/fail/{step}")

    def fail(self, step: str, error: type[DriverError] = DriverError) -> None:
        if self.fails(step):
            raise error(f"The fake hypervisor was told to fail each {step}.")

    def read(self, server_id: str) -> list[FakeGuest]:
        try:
            return _decode(files.read(self._path(server_id)).decode("utf-8-sig")).with_others()
        except FileNotFoundError:
            return []
        except ValueError as error:
            raise DriverError(f"The guest's file cannot be read: {error}") from error

    def find(self, server_id: str, claim_id: str) -> FakeGuest | None:
        return next((guest for guest in self.read(server_id) if guest.claim_id == claim_id), None)

    def put(self, server_id: str, guest: FakeGuest) -> None:
        with self.locked():
            self._write(server_id, [guest, *self._other_than(server_id, guest.claim_id)])

    def remove(self, server_id: str, claim_id: str) -> None:
        with self.locked():
            self._write(server_id, self._other_than(server_id, claim_id))

    def survey(self) -> dict[str, list[FakeGuest]]:
        """List all guests. Only changed files are read again, and an unreadable file keeps its last contents."""
        self.make_folders()
        with self.locked(), contextlib.ExitStack() as stack:
            stack.callback(os.close, folder := os.open(self._guests, os.O_RDONLY))
            listed = {}
            for name in sorted(os.listdir(folder)):
                if not name.endswith(".json"):
                    continue
                server_id = name.removesuffix(".json")
                stamp, guests = self._listed.get(server_id) or (None, [FakeGuest()])
                try:
                    status = os.stat(name, dir_fd=folder)
                    if (now := (status.st_ino, status.st_mtime_ns, status.st_size)) != stamp:
                        stamp, guests = now, self.read(server_id) or guests
                except FileNotFoundError:
                    continue
                except DriverError:
                    pass
                listed[server_id] = stamp, guests
            self._listed = listed
            return {server_id: guests for server_id, (_, guests) in listed.items()}

    def _other_than(self, server_id: str, claim_id: str | None) -> list[FakeGuest]:
        return [guest for guest in self.read(server_id) if guest.claim_id != claim_id]

    def _write(self, server_id: str, guests: list[FakeGuest]) -> None:
        if not guests:
            files.remove(self._path(server_id))
            return
        # The top level of the file describes the running guest, or else the one that was changed last.
        first, *others = sorted(guests, key=lambda guest: not guest.power.live)
        contents = msgspec.json.encode(msgspec.structs.replace(first, others=tuple(others)))
        # Drafted outside guests/, where every file is a guest.
        files.replace(self._path(server_id), contents, draft=f"{self.root}/.guest-draft")
        self._listed[server_id] = None, [first, *others]

    def _path(self, server_id: str) -> str:
        return f"{self._guests}/{server_id}.json"
