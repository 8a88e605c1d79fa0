"""Moves between hosts, and resizes in place.

A cold move's disks pass through the destination's daemon, which logs in to both hosts. So Windows makes no second hop.
A live migration is Hyper-V's own, and does make one.
"""

import contextlib
import fnmatch
import ipaddress
import logging
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future

import msgspec

from wharfinger.common.actions import Urge
from wharfinger.common.model import Offer
from wharfinger.drivers.base import DriverError, HypervisorUnavailable
from wharfinger.drivers.hyperv import files
from wharfinger.drivers.hyperv.host import ADDRESS, FOLDER, LONG_SECONDS, Host, ScriptFailed
from wharfinger.drivers.hyperv.machine import Disk
from wharfinger.drivers.hyperv.transport import Transport

LOG = logging.getLogger(__name__)

# A guest's folder, SERVER_CLAIM.
GUEST_NAME = re.compile(r"([0-9a-f-]{36})_([0-9a-f-]{36})")
POLL_SECONDS = 0.5


class Endpoint(msgspec.Struct, frozen=True):
    """One end of a move: the terms of an Offer. It holds no secret."""

    address: str
    root: str
    guest: str

    @classmethod
    def of(cls, offer: Offer) -> "Endpoint":
        end = cls(*(offer.terms.get(term, "") for term in cls.__struct_fields__))
        if not (ADDRESS.fullmatch(end.address) and FOLDER.fullmatch(end.root) and GUEST_NAME.fullmatch(end.guest)):
            raise DriverError("The other host of the move is not a Hyper-V host.")
        return end


class _File(msgspec.Struct):
    path: str
    cached: bool


class _SourceDisk(msgspec.Struct):
    bytes: int
    chain: list[_File]


class Moves:
    def __init__(self, host: Host, transport: Transport, peers: Sequence[str] | None) -> None:
        self._host = host
        self._transport = transport
        self._peers = _same_domain(host.address) if peers is None else peers

    def offer(self, guest: str) -> Offer:
        return Offer(msgspec.structs.asdict(Endpoint(self._host.address, self._host.root, guest)))

    def copy_disks(self, source: Endpoint, guest: str, wanted: Sequence[Disk], check: files.Check) -> int:
        """Returns how many of the `wanted` disks the source had. The source is not changed."""
        with self._connect(source, "source") as there:
            listed = there.run("list-disks", "find the guest's disks", guest=source.guest)
            disks = msgspec.convert(listed["disks"], list[_SourceDisk])
            pairs = list(zip(wanted, disks, strict=False))
            if len(disks) > len(wanted) or any(0 < new.bytes < old.bytes for new, old in pairs):
                raise DriverError("A disk cannot be made smaller, or be dropped.")
            for new, old in pairs:
                self._copy_chain(there, old.chain, guest, new.name, check)
        return len(disks)

    def send_live(self, guest: str, to: Endpoint, urge: Callable[[], Urge]) -> None:
        """A migration that an earlier call began is watched like one of our own."""
        move: Future[None] | None = None
        while True:
            ended, abort = move is None or move.done(), urge() is Urge.ABORT
            try:
                place = self._host.run("watch-move", "watch the live migration", guest=guest, to=to, abort=abort)
            except ScriptFailed as error:
                # A failure is taken as proof that the guest stays, and its destination is then destroyed.
                raise HypervisorUnavailable(str(error)) from error
            if place == "gone":
                return
            if place == "moving" or not ended:
                self._host.wait(POLL_SECONDS)
            elif abort:
                raise DriverError("The live migration was aborted.")
            elif move:
                raise move.exception() or DriverError("The live migration ended, and the guest has not moved.")
            else:
                move = self._begin(guest, to)

    def block_incoming(self, guest: str) -> None:
        while not self._host.run("shut-out", "end the live migration", guest=guest):
            self._host.wait(POLL_SECONDS)

    def _begin(self, guest: str, to: Endpoint) -> Future[None]:
        with self._connect(to, "destination") as there:
            if not there.run("is-expected", "look for the guest", guest=to.guest):
                raise DriverError("The destination host no longer expects the guest.")
        move: Future[None] = Future()

        def run() -> None:
            try:
                move.set_result(
                    self._host.run("move-vm", "migrate the guest", timeout=LONG_SECONDS, guest=guest, to=to)
                )
            except Exception as error:  # noqa: BLE001 - the watcher raises it
                move.set_exception(error)

        threading.Thread(target=run, name="move-vm", daemon=True).start()
        return move

    def _copy_chain(self, there: Host, chain: list[_File], guest: str, name: str, check: files.Check) -> None:
        here = self._host
        parent: files.HostPath | None = None
        for depth, file in reversed(list(enumerate(chain))):
            copy = files.in_guest(here, guest, f"{name}-{depth}.vhdx" if depth else f"{name}.vhdx")
            if there is not here:
                files.send(here, copy, files.checked(files.fetch(there, (file.path,)), check))
            elif file.cached and depth:
                parent = (file.path,)
                continue
            else:
                here.run("copy-file", "copy a disk", timeout=LONG_SECONDS, guest=guest, source=file.path, file=copy)
            if parent:
                here.run("link-disk", "copy a disk", guest=guest, file=copy, parent=parent)
            parent = copy

    @contextlib.contextmanager
    def _connect(self, end: Endpoint, role: str) -> Iterator[Host]:
        """Connect to the other host, if it is in `peers`. An offer must not be able to send our password elsewhere."""
        if (end.address, end.root) == (self._host.address, self._host.root):
            yield self._host
            return
        if not any(fnmatch.fnmatchcase(end.address.lower(), peer.lower()) for peer in self._peers):
            LOG.error("%s matches none of [hyperv] peers.", end.address)
            raise DriverError(f"The {role} host is not among those that this host may log in to.")
        with contextlib.closing(Host(self._transport, end.address, end.root)) as there:
            try:
                yield there
            except HypervisorUnavailable as error:
                # If it is our own host that is away, this raises, and the order waits.
                self._host.run("get-power", "report its state", guest=end.guest)
                LOG.warning("A move has failed: %s", error)
                raise DriverError(f"The {role} host does not answer.") from error


def _same_domain(address: str) -> list[str]:
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(address)
        return []
    domain = address.partition(".")[2]
    return [f"*.{domain}"] if "." in domain else []
