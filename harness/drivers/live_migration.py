"""Live migrations of a real guest between private libvirtds."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import psutil

from harness import until
from harness.drivers.disk_notes import KEEPER, counts, read_note, write_note
from harness.drivers.guest_http import ask, forwarded_vif
from harness.drivers.hosts import Hosts, listed, listing, successor
from harness.drivers.libvirt_sandbox import LibvirtSandbox
from harness.drivers.sandbox import replace
from wharfinger.common.actions import Urge
from wharfinger.common.model import GuestSpec, Offer, Power
from wharfinger.drivers.base import GuestRef
from wharfinger.drivers.disk_transfer import relay


class MigratingGuest:
    """A guest that is migrated again and again, because booting a new one is slow."""

    def __init__(self, hosts: Hosts, then_runs: bytes = b"", **fields: Any) -> None:
        self.hosts = hosts
        self.sandbox: LibvirtSandbox = hosts.first
        port, self.address = forwarded_vif()
        self.spec = self.sandbox.bootable_spec(user_data=KEEPER + then_runs, vifs=(port,), **fields)
        self.guest = self.sandbox.spawn(self.spec)
        self.boot_id = ask(self.address)["boot_id"]
        self.earlier_consoles = ""

    @contextlib.contextmanager
    def moving(self, where: str = "shared", **settings: object) -> Iterator["Move"]:
        """Prepare a move to or from that host, with these options at the source. The guest must run on unharmed."""
        first, (other, _) = self.hosts.first, self.hosts.other(where)
        if self.sandbox not in (first, other):
            with self.moving_to(first) as move:
                move.send()
        with self.sandbox.configured(**settings), self.moving_to(other if self.sandbox is first else first) as move:
            yield move

    @contextlib.contextmanager
    def moving_to(self, there: LibvirtSandbox) -> Iterator["Move"]:
        note, pool = write_note(self.address), ThreadPoolExecutor(1)
        move = Move(self.sandbox, self.guest, there, self.spec, pool)
        try:
            yield move
        finally:
            move.urge = Urge.ABORT
            pool.shutdown()
            self._clean_up(move)
        assert listed(self.sandbox) == [listing(self.guest, Power.RUNNING)]
        assert (ask(self.address)["boot_id"], read_note(self.address)) == (self.boot_id, note)
        so_far = len(self.counted())
        until(lambda: len(self.counted()) > so_far)
        counted = self.counted()
        assert counted == list(range(1, len(counted) + 1))

    def counted(self) -> list[int]:
        return counts(self.earlier_consoles + self.sandbox.driver.console_log(self.guest, 2**20))

    def _clean_up(self, move: "Move") -> None:
        """Destroy the guest that is no longer needed, as the conductor would."""
        move.there.driver.stop_listening(move.new)
        sandbox, obsolete = move.there, move.new
        if move.there.driver.power(move.new).arrived:
            self.earlier_consoles += self.sandbox.driver.console_log(self.guest, 2**20)
            sandbox, obsolete, self.sandbox, self.guest = self.sandbox, self.guest, move.there, move.new
        sandbox.driver.destroy(obsolete, shared_disks=move.copies)
        assert listed(sandbox) == []
        until(lambda: not relay_processes(move.old.claim_id, move.new.claim_id))
        assert not (move.copies and sandbox.traces(obsolete))


class Move:
    """One live migration, whose destination is already listening."""

    def __init__(
        self, here: LibvirtSandbox, old: GuestRef, there: LibvirtSandbox, spec: GuestSpec, pool: ThreadPoolExecutor
    ) -> None:
        self.here, self.old, self.there, self._pool = here, old, there, pool
        self.copies = here.driver.nodes()[0].storage_id != there.driver.nodes()[0].storage_id
        self.new = successor(old, shared=not self.copies)
        self.offer = there.driver.listen(self.new, there.node_id, spec, copy_disks=self.copies)
        self.urge = Urge.NONE

    def send(self) -> None:
        self.here.driver.send_live(self.old, self.offer, copy_disks=self.copies, urge=lambda: self.urge)

    def send_half(self, what: str = "memory_processed") -> Future[None]:
        """Start the migration, and return its future once the progress counter `what` shows some data."""
        call = self._pool.submit(self.send)
        until(lambda: call.done() or self.copied(what) > 2**16)
        assert not call.done(), call.exception()
        return call

    def copied(self, what: str = "memory_processed") -> int:
        progress = self.here.driver.migration_progress(self.old)
        return (progress and getattr(progress, what)) or 0

    def alter_invitation(self, **changes: Callable[[Any], object]) -> None:
        from wharfinger.drivers.libvirt.migration.handshake import Destination

        invitation = Destination.read(self.offer)
        changed = replace(invitation, **{name: change(getattr(invitation, name)) for name, change in changes.items()})
        self.offer = Offer(self.offer.terms | changed.terms())

    def powers(self) -> tuple[Power, Power]:
        return self.here.driver.power(self.old), self.there.driver.power(self.new)


def relay_processes(*claim_ids: str) -> list[psutil.Process]:
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if relay.__name__ in (command := process.info["cmdline"] or []) and command[-1] in claim_ids
    ]


@contextlib.contextmanager
def cpu_log(move: Move) -> Iterator[list[tuple[float, str, str]]]:
    """Each `(time, end, "STOP" or "RESUME")` of the guest's CPUs, by the clocks of the QEMUs themselves."""
    import libvirt
    import libvirt_qemu

    log: list[tuple[float, str, str]] = []

    def note(connection: Any, domain: Any, event: str, seconds: int, microseconds: int, details: str, end: str) -> None:
        if event in ("STOP", "RESUME") and domain.UUIDString() == move.old.server_id:
            log.append((seconds + microseconds / 1e6, end, event))

    def unregister(connection: Any, number: int) -> None:
        # Its libvirtd may have been killed.
        with contextlib.suppress(libvirt.libvirtError):
            libvirt_qemu.qemuMonitorEventDeregister(connection, number)

    with contextlib.ExitStack() as stack:
        for end, sandbox in (("source", move.here), ("destination", move.there)):
            connection = sandbox.connect()
            number = libvirt_qemu.qemuMonitorEventRegister(connection, None, None, note, end)
            stack.callback(unregister, connection, number)
        yield log
