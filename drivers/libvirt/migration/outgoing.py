"""The source side of a live migration.

libvirtd does the copy, through a relay that is a process of its own. So the copy continues while the daemon is down,
and a repeated call only resumes monitoring. The domain stays defined here until the guest is destroyed: its shutoff
reason shows whether it has switched hosts.

The destination keeps its copy paused until it is told that the guest has left. Until then this host can safely resume
its own guest, as libvirtd does whenever a migration fails.
"""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import libvirt

from wharfinger.common.actions import Urge
from wharfinger.common.model import Offer, Power
from wharfinger.drivers.base import DriverError, GuestRef, HypervisorUnavailable
from wharfinger.drivers.disk_transfer import relays
from wharfinger.drivers.disk_transfer.connections import Terms
from wharfinger.drivers.libvirt import jobs
from wharfinger.drivers.libvirt.domain import disk_xml, domain_xml
from wharfinger.drivers.libvirt.guest_context import POLL_SECONDS, GuestContext
from wharfinger.drivers.libvirt.guest_registry import IN_TRANSIT, GuestState
from wharfinger.drivers.libvirt.migration import incoming, sockets
from wharfinger.drivers.libvirt.migration.handshake import TERM, Destination
from wharfinger.drivers.libvirt.records import Sending, Stage

LOG = logging.getLogger(__name__)

GIB = 2**30
MIN_GIB = 2
STALL_SECONDS = 30
PAUSED_BY_HAND = (libvirt.VIR_DOMAIN_PAUSED, libvirt.VIR_DOMAIN_PAUSED_USER)
ABORTED = "The live migration was aborted."
TIMED_OUT = "The live migration was aborted, since it did not finish in time."
FAILED = "The hypervisor could not migrate the guest."
TLS_FORCED = "A host has migrate_tls_force in qemu.conf, but not [libvirt] live_migration_with_native_tls."


class OutgoingMigration:
    """One call of `send_live`: starts the migration if needed, and monitors it until it ends."""

    def __init__(self, call: GuestContext, offer: Offer, *, copy_disks: bool, urge: Callable[[], Urge]) -> None:
        self._call, self._offer, self._copy_disks, self._urge = call, offer, copy_disks, urge
        self._options = call.context.conf.libvirt
        # The thread that blocks in libvirt's migrate call, if this object started the migration.
        self._sender: threading.Thread | None = None
        self._sending: Sending | None = None
        self._failure_reason = FAILED
        self._min_remaining, self._progress_at = math.inf, time.monotonic()

    def run(self) -> None:
        try:
            switched = self._migrate()
        except (libvirt.libvirtError, OSError) as error:
            # A failure is taken as proof that the guest stays, and its destination is then destroyed.
            raise HypervisorUnavailable(f"The live migration cannot be followed: {error}") from error
        if not switched:
            raise DriverError(self._failure_reason)

    def _migrate(self) -> bool:
        found = self._call.require()
        if found.stage is not Stage.LEFT and not _migration(found):
            finish(self._call)
            # Monitor even if this fails: a migration of an earlier call may have started first.
            try:
                self._begin()
            except DriverError as error:
                self._failure_reason = str(error)
            except (libvirt.libvirtError, OSError) as error:
                LOG.error("Cannot begin the live migration of server %s: %s", self._call.guest.server_id, error)
        self._watch()
        finish(self._call, self._sending)
        return self._call.require().stage is Stage.LEFT

    def _begin(self) -> None:
        call = self._call
        if self._urge() is Urge.ABORT:
            raise DriverError(ABORTED)
        found = call.wait_until_idle()
        if not found.domain or found.power not in (Power.RUNNING, Power.PAUSED):
            raise DriverError("The guest is not running.")
        domain, destination = found.domain, Destination.read(self._offer)
        destination.check(call.hypervisor, domain.XMLDesc())
        call.disks.send_files(call.guest, self._offer.terms)
        parameters = self._parameters(found, domain, destination)
        domain.migrateSetMaxDowntime(self._options.live_migration_downtime)
        terms = {name: value for name, value in self._offer.terms.items() if name != TERM}
        sending = Sending(terms=terms, run=found.power is Power.RUNNING)
        call.registry.record_sending(call.guest, sending)
        if call.require().sending not in (None, sending):
            # The proof would also go to the earlier migration's destination, which may still have a copy.
            raise DriverError("The host cannot record the end of an earlier live migration. Its disk may be full.")
        self._sending = sending
        arguments = (domain, destination, parameters, *call.disks.open_relay(call.guest, terms))
        self._sender = threading.Thread(target=self._send, args=arguments, name="migration", daemon=True)
        self._sender.start()

    def _parameters(self, found: GuestState, domain: libvirt.virDomain, destination: Destination) -> dict[str, Any]:
        running = domain.XMLDesc(libvirt.VIR_DOMAIN_XML_MIGRATABLE | libvirt.VIR_DOMAIN_XML_SECURE)
        definition = self._call.definition(found.machine, found.held)
        relocated = domain_xml.relocate(running, destination.domain, definition)
        parameters: dict[str, Any] = {
            libvirt.VIR_MIGRATE_PARAM_DEST_XML: relocated,
            libvirt.VIR_MIGRATE_PARAM_PERSIST_XML: relocated,
            libvirt.VIR_MIGRATE_PARAM_BANDWIDTH: self._options.live_migration_bandwidth,
        }
        if self._copy_disks and (targets := disk_xml.targets_to_copy(running, definition.parts)):
            parameters[libvirt.VIR_MIGRATE_PARAM_MIGRATE_DISKS] = targets
        return parameters

    def _flags(self, destination: Destination, parameters: dict[str, Any]) -> int:
        flags: int = libvirt.VIR_MIGRATE_LIVE | libvirt.VIR_MIGRATE_PEER2PEER | libvirt.VIR_MIGRATE_PERSIST_DEST
        flags |= libvirt.VIR_MIGRATE_PAUSED
        # libvirt accepts shared storage only on file systems that it knows. The hosts have already verified theirs.
        flags |= libvirt.VIR_MIGRATE_UNSAFE
        # With this flag and no list of disks, libvirt would copy every volume onto itself.
        if libvirt.VIR_MIGRATE_PARAM_MIGRATE_DISKS in parameters:
            flags |= libvirt.VIR_MIGRATE_NON_SHARED_DISK
        if destination.tls or self._options.live_migration_with_native_tls:
            flags |= libvirt.VIR_MIGRATE_TLS
        if self._options.live_migration_permit_auto_converge:
            flags |= libvirt.VIR_MIGRATE_AUTO_CONVERGE
        return flags

    def _send(
        self,
        domain: libvirt.virDomain,
        destination: Destination,
        parameters: dict[str, Any],
        opening: relays.Opening,
        terms: Terms,
    ) -> None:
        folder, flags = sockets.relay_folder(self._call.context.conf), self._flags(destination, parameters)
        try:
            with relays.outgoing(folder, self._call.guest.claim_id, terms, opening.qemu_port) as entrance:
                # The source connects to the URI. The destination takes only the port from it.
                parameters[libvirt.VIR_MIGRATE_PARAM_URI] = f"tcp://{entrance.qemu_address}:{opening.qemu_port}"
                parameters[libvirt.VIR_MIGRATE_PARAM_LISTEN_ADDRESS] = opening.qemu_address
                if flags & libvirt.VIR_MIGRATE_TLS:
                    parameters[libvirt.VIR_MIGRATE_PARAM_TLS_DESTINATION] = opening.address
                domain.migrateToURI3(sockets.uri_of(entrance.libvirtd_socket, destination.scope), parameters, flags)
        except (libvirt.libvirtError, OSError) as error:
            LOG.warning("The live migration of server %s ended: %s", self._call.guest.server_id, error)
            # libvirt has no error code for this.
            if "VIR_MIGRATE_TLS" in str(error):
                self._failure_reason = TLS_FORCED

    def _watch(self) -> None:
        while True:
            sending = self._sender is not None and self._sender.is_alive()
            found = self._call.require()
            if (job := _migration(found)) and found.domain:
                self._abort_or_force(found, found.domain, job)
            elif not sending:
                return
            if self._sender and sending and not self._call.closed.is_set():
                # The guest is paused from the end of the copy until `finish`.
                self._sender.join(POLL_SECONDS)
            else:
                self._call.wait()

    def _abort_or_force(self, found: GuestState, domain: libvirt.virDomain, job: dict[str, Any]) -> None:
        urge = self._urge()
        overdue = urge is Urge.NONE and self._is_overdue(domain, job)
        if urge is Urge.ABORT or (overdue and self._options.live_migration_timeout_action == "abort"):
            self._failure_reason = TIMED_OUT if overdue else ABORTED
            jobs.abort(domain)
        elif overdue or urge is Urge.COMPLETE:
            # These calls fail if the guest switches hosts meanwhile.
            with contextlib.suppress(libvirt.libvirtError):
                self._force(found, domain, job)

    def _force(self, found: GuestState, domain: libvirt.virDomain, job: dict[str, Any]) -> None:
        if self._options.live_migration_bandwidth:
            jobs.lift_limits(domain, disks=bool(job.get("disk_remaining")))
        if self._pause_helps(job) and found.power is Power.RUNNING:
            LOG.info("Pausing server %s, so that its live migration ends.", self._call.guest.server_id)
            domain.suspend()

    def _pause_helps(self, job: dict[str, Any]) -> bool:
        """Disks are copied before memory, which may take hours. The guest runs while that copy makes progress."""
        left, now = job.get("disk_remaining"), time.monotonic()
        if not left or left < self._min_remaining:
            self._min_remaining, self._progress_at = left or math.inf, now
        return bool(job.get("memory_processed")) or now - self._progress_at > STALL_SECONDS

    def _is_overdue(self, domain: libvirt.virDomain, job: dict[str, Any]) -> bool:
        """By libvirt's clock, which a restart of the daemon does not set back."""
        gib = max(MIN_GIB, (domain.maxMemory() * 1024 + job.get("disk_total", 0)) / GIB)
        return bool(0 < self._options.live_migration_completion_timeout * gib < job.get("time_elapsed", 0) / 1000)


def finish(call: GuestContext, sending: Sending | None = None) -> None:
    """After a migration has ended, resume the guest on whichever host has it."""
    found = call.require()
    if not (sending := sending or found.sending) or _migration(found):
        return
    # The guest may have left between the first lookup and the job query.
    found = call.require()
    if found.stage is Stage.LEFT:
        try:
            call.disks.notify(sending.terms, incoming.SOURCE_MESSAGES[sending.run])
        except OSError as error:
            LOG.warning("Cannot tell its destination yet that server %s has left: %s", call.guest.server_id, error)
            return
        except DriverError as refusal:
            LOG.info("The destination of server %s rejected the notification: %s", call.guest.server_id, refusal)
    elif found.domain and sending.run and found.state in (IN_TRANSIT, PAUSED_BY_HAND):
        # libvirtd died at the switch, or the migration failed just before it was forced.
        found.domain.resume()
    call.registry.record_sending(call.guest, None)


class OutgoingMigrations:
    """Runs live migrations, and finishes those that no call is monitoring.

    So no guest stays paused because the conductor is down.
    """

    def __init__(self, open_call: Callable[[GuestRef, str], contextlib.AbstractContextManager[GuestContext]]) -> None:
        self._open_call = open_call
        self._change = threading.Condition()
        # The claims that a thread is at work on.
        self._busy: set[str] = set()

    def send(self, guest: GuestRef, offer: Offer, *, copy_disks: bool, urge: Callable[[], Urge]) -> None:
        with self._change:
            self._change.wait_for(lambda: guest.claim_id not in self._busy)
            self._busy.add(guest.claim_id)
        with self._working_on(guest, "migrate the guest") as call:
            OutgoingMigration(call, offer, copy_disks=copy_disks, urge=urge).run()

    def follow_up(self, found: GuestState) -> None:
        server_id, claim_id = found.guest.server_id, found.guest.claim_id
        with self._change:
            if found.sending and claim_id and claim_id not in self._busy:
                self._busy.add(claim_id)
                guest = GuestRef(server_id=server_id, claim_id=claim_id)
                threading.Thread(target=self._conclude, args=[guest], name="migration", daemon=True).start()

    def _conclude(self, guest: GuestRef) -> None:
        try:
            with self._working_on(guest, "end the migration") as call:
                finish(call)
        except (DriverError, HypervisorUnavailable) as error:
            LOG.warning("Cannot end the live migration of server %s yet: %s", guest.server_id, error)

    @contextlib.contextmanager
    def _working_on(self, guest: GuestRef, purpose: str) -> Iterator[GuestContext]:
        try:
            with self._open_call(guest, purpose) as call:
                yield call
        finally:
            with self._change:
                self._busy.discard(guest.claim_id)
                self._change.notify_all()


def _migration(found: GuestState) -> dict[str, Any]:
    job = jobs.current(found.active)
    return job if job.get("operation") == jobs.MIGRATION else {}
