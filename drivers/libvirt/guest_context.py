"""The context of one driver call for one claim's guest."""

import re
import threading
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from wharfinger.common.model import GuestSpec
from wharfinger.drivers.base import DriverContext, DriverError, GuestRef, HypervisorUnavailable, UnfitRequest
from wharfinger.drivers.libvirt import jobs
from wharfinger.drivers.libvirt.connection import Hypervisor
from wharfinger.drivers.libvirt.devices import planning
from wharfinger.drivers.libvirt.devices.connectors import DeviceConnectors
from wharfinger.drivers.libvirt.devices.model import Devices
from wharfinger.drivers.libvirt.domain.elements import Definition, DiskOptions
from wharfinger.drivers.libvirt.guest_registry import SAVING, STARTING, GuestRegistry, GuestState, domain_of
from wharfinger.drivers.libvirt.hardware import record as hardware_record
from wharfinger.drivers.libvirt.hardware.selection import Hardware
from wharfinger.drivers.libvirt.machine import DOMAIN_PREFIX, Machine, default_domain_name
from wharfinger.drivers.libvirt.parts import default_files
from wharfinger.drivers.libvirt.port_forwarding import PortForwarder
from wharfinger.drivers.libvirt.records import Stage
from wharfinger.drivers.libvirt.storage.disks import Disks

POLL_SECONDS = 0.1
# libvirt uses a domain's name in file names. Names with our prefix are reserved for default names and blockers.
OTHER_DOMAIN_NAME = re.compile(rf"(?!{DOMAIN_PREFIX})\w[\w.-]{{0,127}}", re.ASCII)
ANOTHER_GUEST = "The host still has another guest of this server."
INCOMPLETE_MESSAGES = {
    Stage.PARTIAL: "The guest was never fully created.",
    Stage.AWAITED: "The guest is not on its host.",
    Stage.HELD: "The guest has not finished its live migration.",
    Stage.LEFT: "The guest has migrated to another host.",
}


@dataclass(frozen=True)
class GuestContext:
    guest: GuestRef
    context: DriverContext
    hypervisor: Hypervisor
    registry: GuestRegistry
    disks: Disks
    hardware: Hardware
    forwards: PortForwarder
    connectors: DeviceConnectors
    closed: threading.Event

    def plan(self, spec: GuestSpec, machine_type: str | None = None) -> tuple[Machine, Devices]:
        """Choose the guest's domain name, hardware and devices. Creates nothing.

        The guest keeps what it can of its previous hardware: that in this claim's record, or else that in
        `spec.hardware`. `machine_type`, if given, is required. Raises UnfitRequest if the host cannot build the guest.
        """
        own = self.registry.record_of(self.guest)
        previous = (own and own.machine) or hardware_record.decode(spec.hardware)
        machine = self.hardware.plan(self.hypervisor, spec, previous, machine_type)
        if spec.image.on_volume and not any(volume.boot_index == 0 for volume in spec.volumes):
            raise UnfitRequest("The guest has neither an image nor a volume to boot from.")
        machine = replace(
            machine, domain_name=self._domain_name(spec.instance_name, previous.domain_name if previous else None)
        )
        machine = replace(machine, own_buses={disk.name: disk.bus for disk in spec.local_disks if disk.bus})
        return machine, planning.plan(self.context.conf, machine, spec.vifs, spec.volumes)

    def definition(self, machine: Machine, devices: Devices, *, rescue: bool = False) -> Definition:
        parts = self.disks.parts(self.guest, rescue=rescue)
        record = self.registry.record_of(self.guest)
        return Definition(
            self.guest,
            self.hypervisor.virt_type,
            machine,
            parts,
            devices,
            DiskOptions.of(self.context.conf),
            description=record.description if record else None,
            memory_stats_period=self.context.conf.libvirt.mem_stats_period_seconds,
        )

    def find(self) -> GuestState | None:
        return self.registry.lookup(self.hypervisor, self.guest.server_id, self.guest.claim_id)

    def require(self) -> GuestState:
        if found := self.find():
            return found
        raise DriverError("The guest is not on its host.")

    def require_complete(self) -> GuestState:
        found = self.require()
        if found.stage is not Stage.COMPLETE:
            raise DriverError(INCOMPLETE_MESSAGES[found.stage])
        return found

    def wait_until_idle(self) -> GuestState:
        """Return the complete guest once no job of an earlier call runs. Aborts a leftover migration or backup."""
        while True:
            before = self.require_complete()
            if before.state not in (STARTING, SAVING):
                operation = jobs.current(before.active).get("operation")
                if operation is None and (after := self.require_complete()).state == before.state:
                    return after
                if before.active and operation in (jobs.MIGRATION, jobs.BACKUP):
                    jobs.abort(before.active)
            self.fail_if_superseded()
            self.wait()

    def find_or_register(self, *, beside_source: bool = False, **fields: Any) -> GuestState:
        """Find the guest, or create its record with these fields, so that anything created for it later is listed."""
        if found := self.find():
            return found
        for other in self.others():
            if not (beside_source and other.record):
                raise DriverError(ANOTHER_GUEST)
        self.update_record(files=default_files(self.guest.server_id, self.guest.claim_id), **fields)
        return self.require()

    def others(self) -> list[GuestState]:
        return self.registry.others(self.hypervisor, self.guest)

    def update_record(self, **changes: Any) -> None:
        self.registry.update_record(self.guest, **changes)

    def wait(self) -> None:
        """Sleep for one polling interval."""
        if self.closed.wait(POLL_SECONDS):
            raise HypervisorUnavailable("The driver was closed.")

    def fail_if_superseded(self) -> None:
        if self.context.superseded(self.guest):
            raise DriverError("A newer request interrupted this request.")

    def _domain_name(self, shown: str | None, previous: str | None) -> str:
        # libvirt refuses a new name for a UUID that it has.
        if domain := domain_of(self.hypervisor, self.guest.server_id):
            return str(domain.name())
        # The API shows this name, so the guest must not get another if it is taken.
        if shown and OTHER_DOMAIN_NAME.fullmatch(shown):
            return shown
        if previous and OTHER_DOMAIN_NAME.fullmatch(previous) and not self.hypervisor.domain_named(previous):
            return previous
        return default_domain_name(self.guest.server_id)
