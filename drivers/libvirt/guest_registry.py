"""Derives each guest's state from its record and from libvirt. Only this module writes records.

A server has at most one domain, which has the server's UUID. The domain's metadata names the claim that it belongs to.
"""

import contextlib
import logging
import threading
from dataclasses import dataclass
from typing import Any

import libvirt
from msgspec.structs import replace

from wharfinger.common.model import Power
from wharfinger.drivers.base import DriverError, Guest, GuestRef
from wharfinger.drivers.libvirt import blockers, jobs
from wharfinger.drivers.libvirt.connection import Hypervisor, ignoring
from wharfinger.drivers.libvirt.description import Description
from wharfinger.drivers.libvirt.devices.model import Device, Devices
from wharfinger.drivers.libvirt.domain import domain_xml
from wharfinger.drivers.libvirt.machine import Machine
from wharfinger.drivers.libvirt.records import Crash, Record, Records, Sending, Stage

LOG = logging.getLogger(__name__)

# libvirt's state of a domain, and the reason for it.
State = tuple[int, int]

# A libvirtd that did not see a guest stop cannot say why it did.
STOPPED_UNSEEN = (libvirt.VIR_DOMAIN_SHUTOFF, libvirt.VIR_DOMAIN_SHUTOFF_UNKNOWN)
FAILED_TO_START = (libvirt.VIR_DOMAIN_SHUTOFF, libvirt.VIR_DOMAIN_SHUTOFF_FAILED)
# QEMU ended without a shutdown, or libvirt ended it after the guest's kernel had reported a panic.
CRASHED = (libvirt.VIR_DOMAIN_SHUTOFF, libvirt.VIR_DOMAIN_SHUTOFF_CRASHED)
MIGRATED_AWAY = (libvirt.VIR_DOMAIN_SHUTOFF, libvirt.VIR_DOMAIN_SHUTOFF_MIGRATED)
STARTING = (libvirt.VIR_DOMAIN_PAUSED, libvirt.VIR_DOMAIN_PAUSED_STARTING_UP)
SAVING = (libvirt.VIR_DOMAIN_PAUSED, libvirt.VIR_DOMAIN_PAUSED_SAVE)
IN_TRANSIT = (libvirt.VIR_DOMAIN_PAUSED, libvirt.VIR_DOMAIN_PAUSED_MIGRATION)
INCOMING = (Stage.AWAITED, Stage.HELD)
POWER = {
    libvirt.VIR_DOMAIN_PAUSED: Power.PAUSED,
    libvirt.VIR_DOMAIN_PMSUSPENDED: Power.PAUSED,
    libvirt.VIR_DOMAIN_SHUTOFF: Power.STOPPED,
    libvirt.VIR_DOMAIN_CRASHED: Power.CRASHED,
}


@dataclass(frozen=True)
class GuestState:
    """A guest's record and libvirt domain, as they were at one moment."""

    guest: Guest
    # None if the record is lost or damaged, or if the guest was not created by an order.
    record: Record | None
    # None unless the server's domain is this claim's.
    domain: libvirt.virDomain | None
    state: State

    @property
    def power(self) -> Power:
        return self.guest.power

    @property
    def stage(self) -> Stage:
        return self.record.stage if self.record else Stage.COMPLETE

    @property
    def sending(self) -> Sending | None:
        return self.record.sending if self.record else None

    @property
    def frozen(self) -> bool:
        return bool(self.record and self.record.frozen)

    @property
    def active(self) -> libvirt.virDomain | None:
        """The domain, if it has a QEMU process."""
        return None if self.state[0] == libvirt.VIR_DOMAIN_SHUTOFF else self.domain

    @property
    def machine(self) -> Machine:
        if not (self.record and self.record.machine):
            raise DriverError("The host has lost its record of the guest's hardware. Rebuild the server.")
        return self.record.machine

    @property
    def devices(self) -> Devices:
        return self.record.devices if self.record else Devices()

    @property
    def leaving(self) -> Devices:
        return self.record.leaving if self.record else Devices()

    @property
    def held(self) -> Devices:
        return Devices.of(*self.devices.all, *self.leaving.all)


class GuestRegistry:
    def __init__(self, records: Records) -> None:
        self._records = records
        # Held while writing a record, and during the libvirt query that the write depends on.
        self._lock = threading.RLock()
        self._unreadable: set[tuple[str, str | None]] = set()

    def list_all(self, hypervisor: Hypervisor) -> list[GuestState]:
        keys: set[tuple[str, str | None]] = set(self._records.keys())
        for domain in hypervisor.api.listAllDomains():
            with ignoring(libvirt.VIR_ERR_NO_DOMAIN):
                keys.add((domain.UUIDString(), claim_of(domain)))
        # A domain with its claim's UUID is a blocker of release 0.1.0.
        results = (self._try_lookup(hypervisor, key) for key in sorted(keys, key=str) if key[0] != key[1])
        return [found for found in results if found]

    def others(self, hypervisor: Hypervisor, guest: GuestRef) -> list[GuestState]:
        """The server's guests under any other claim, or under none."""
        claims: set[str | None] = {claim for server, claim in self._records.keys() if server == guest.server_id}  # noqa: SIM118
        if domain := domain_of(hypervisor, guest.server_id):
            with ignoring(libvirt.VIR_ERR_NO_DOMAIN):
                claims.add(claim_of(domain))
        return [
            found for each in claims - {guest.claim_id} if (found := self.lookup(hypervisor, guest.server_id, each))
        ]

    def devices_of_others(self, guest: GuestRef) -> list[Device]:
        """What the host holds for any other claim, of any server."""
        with self._lock:
            records = []
            for key in self._records.keys() - {(guest.server_id, guest.claim_id)}:
                # A claim of the same server may hold the same devices, so its record must be readable. Others may not
                # be.
                with contextlib.nullcontext() if key[0] == guest.server_id else contextlib.suppress(OSError):
                    records.append(self._records.get(*key))
        return [device for record in records if record for device in (*record.devices.all, *record.leaving.all)]

    def lookup(self, hypervisor: Hypervisor, server_id: str, claim_id: str | None) -> GuestState | None:
        """Return the state of this claim's guest, or None if it has neither a record nor a domain here.

        With `claim_id` None, this finds a domain that no order created. The record is updated with what libvirt may
        forget: whether the guest runs, and how far a live migration has come. A failure to write it is only logged.
        Raises libvirtError or OSError if the state cannot be read.
        """
        with self._lock:
            record = self._records.get(server_id, claim_id) if claim_id else None
            domain, state, power, incoming = None, STOPPED_UNSEEN, Power.STOPPED, False
            with ignoring(libvirt.VIR_ERR_NO_DOMAIN):
                if (candidate := domain_of(hypervisor, server_id)) and claim_of(candidate) == claim_id:
                    seen: State = tuple(candidate.state())
                    power = _power(candidate, seen)
                    record = record and self._update(candidate, claim_id, record, seen, power)
                    incoming = not record and seen[0] == libvirt.VIR_DOMAIN_PAUSED and not candidate.isPersistent()
                    domain, state = candidate, seen
        if not (record or domain or (claim_id and self._records.has(server_id, claim_id))):
            return None
        if record and record.stage is Stage.AWAITED:
            power = Power.ABSENT
        elif claim_id and not record and (incoming or not domain):
            # It may be a live migration's destination. Any other answer would have the source destroyed.
            power = Power.ABSENT
        elif record and record.stage is Stage.HELD:
            power = Power.HELD
        elif record and record.rescue_image_id and power is Power.RUNNING:
            power = Power.RESCUED
        elif record and record.crash is Crash.SEEN and power is Power.STOPPED:
            power = Power.CRASHED
        elif state == IN_TRANSIT and not jobs.current(domain):
            # libvirtd died at the switch, and has left the guest neither running nor gone.
            power = Power.SUSPENDED
        lost_power = state == STOPPED_UNSEEN and power is Power.STOPPED and record is not None and record.running
        guest = Guest(server_id=server_id, claim_id=claim_id, power=power, lost_power=lost_power)
        return GuestState(guest, record, domain, state)

    def record_of(self, guest: GuestRef) -> Record | None:
        """The record as it was last written, without asking libvirt."""
        return self._records.get(guest.server_id, guest.claim_id)

    def update_record(self, guest: GuestRef, **changes: Any) -> None:
        """Update the guest's record, or create it."""
        with self._lock:
            before = self._records.get(guest.server_id, guest.claim_id)
            if (after := replace(before or Record(), **changes)) != before:
                self._records.put(guest.server_id, guest.claim_id, after)

    def record_description(self, guest: GuestRef, description: Description) -> None:
        """Never recreates a removed guest's record."""
        with self._lock:
            if self._records.get(guest.server_id, guest.claim_id):
                self.update_record(guest, description=description)

    def accept(self, guest: GuestRef, *, running: bool) -> None:
        """Mark a live migration's copy as the real guest, unless it already is or is being removed."""
        with self._lock:
            record = self._records.get(guest.server_id, guest.claim_id)
            if record and record.stage in INCOMING:
                self.update_record(guest, stage=Stage.COMPLETE, running=running)

    def record_sending(self, guest: GuestRef, sending: Sending | None) -> None:
        """Never recreates a removed guest's record. Ignores write errors, so that a guest can leave a full disk."""
        with self._lock, contextlib.suppress(OSError):
            if self._records.get(guest.server_id, guest.claim_id):
                self.update_record(guest, sending=sending)

    def record_thawed(self, guest: GuestRef) -> None:
        with self._lock:
            if self._records.get(guest.server_id, guest.claim_id):
                self.update_record(guest, frozen=False)

    def forget(self, guest: GuestRef) -> None:
        with self._lock:
            self._records.remove(guest.server_id, guest.claim_id)

    def _try_lookup(self, hypervisor: Hypervisor, key: tuple[str, str | None]) -> GuestState | None:
        """An unreadable guest must not hide the others, and must not be reported as stopped or as arrived."""
        try:
            found = self.lookup(hypervisor, *key)
        except (libvirt.libvirtError, OSError) as error:
            if not hypervisor.is_responding():
                raise
            if key not in self._unreadable:
                self._unreadable.add(key)
                LOG.error("Cannot read the guest of server %s: %s", key[0], error)
            unknown = Guest(server_id=key[0], claim_id=key[1], power=Power.RUNNING, unreadable=True)
            return GuestState(unknown, None, None, STOPPED_UNSEEN)
        self._unreadable.discard(key)
        return found

    def _update(
        self, domain: libvirt.virDomain, claim_id: str | None, before: Record, state: State, power: Power
    ) -> Record:
        record = before
        # A migration makes the domain persistent as its last step but one, and then marks it as paused by hand.
        if record.stage in INCOMING and (state in (STARTING, IN_TRANSIT, FAILED_TO_START) or not domain.isPersistent()):
            record = replace(record, stage=Stage.AWAITED)
        elif record.stage is Stage.AWAITED and record.machine:
            xml = domain.XMLDesc()
            machine, devices = (
                domain_xml.as_arrived(record.machine, xml),
                domain_xml.devices_as_arrived(record.devices, xml),
            )
            record = replace(record, stage=Stage.HELD, machine=machine, devices=devices)
        if record.stage is Stage.HELD and power is Power.RUNNING:
            record = replace(record, stage=Stage.COMPLETE)
        if state == MIGRATED_AWAY and record.stage is Stage.COMPLETE:
            record = replace(record, stage=Stage.LEFT)
        if record.stage not in INCOMING and (state != STOPPED_UNSEEN or power is Power.SUSPENDED):
            record = replace(record, running=power.live)
        if power.live:
            record = replace(record, crash=None)
        elif record.stage is Stage.COMPLETE and not record.crash and (state == CRASHED or power is Power.CRASHED):
            record = replace(record, crash=Crash.SEEN)
        if record != before and claim_id:
            try:
                self._records.put(domain.UUIDString(), claim_id, record)
            except OSError as error:
                # A host with a full disk must go on reporting, and removing guests.
                LOG.warning("Cannot record the state of server %s: %s", domain.UUIDString(), error)
        return record


def domain_of(hypervisor: Hypervisor, server_id: str) -> libvirt.virDomain | None:
    """The server's domain, under whatever claim."""
    domain = hypervisor.domain(server_id)
    return None if domain is None or blockers.is_blocker(domain) else domain


def claim_of(domain: libvirt.virDomain) -> str | None:
    with ignoring(libvirt.VIR_ERR_NO_DOMAIN_METADATA):
        return domain_xml.claim_in(domain.metadata(libvirt.VIR_DOMAIN_METADATA_ELEMENT, domain_xml.NAMESPACE))
    return None


def _power(domain: libvirt.virDomain, state: State) -> Power:
    power = Power.STOPPED if state == STARTING else POWER.get(state[0], Power.RUNNING)
    if power is Power.STOPPED and domain.hasManagedSaveImage():
        return Power.SUSPENDED
    return Power.RUNNING if state == SAVING else power
