"""The context of one driver call for one claim's guest."""

import threading
from dataclasses import dataclass
from typing import Any

from wharfinger.common.model import GuestSpec
from wharfinger.drivers.base import DriverContext, DriverError, GuestRef, HypervisorUnavailable, UnfitRequest
from wharfinger.drivers.libvirt import jobs
from wharfinger.drivers.libvirt.connection import Hypervisor
from wharfinger.drivers.libvirt.devices import planning
from wharfinger.drivers.libvirt.devices.connectors import DeviceConnectors
from wharfinger.drivers.libvirt.devices.model import Devices
from wharfinger.drivers.libvirt.guest_registry import SAVING, STARTING, GuestRegistry, GuestState
from wharfinger.drivers.libvirt.hardware.selection import Hardware
from wharfinger.drivers.libvirt.machine import Machine
from wharfinger.drivers.libvirt.port_forwarding import PortForwarder
from wharfinger.drivers.libvirt.records import Stage
from wharfinger.drivers.libvirt.storage.disks import Disks

POLL_SECONDS = 0.1
ANOTHER_GUEST = "The host still has another guest of this server."
INCOMPLETE_MESSAGES = {
    Stage.PARTIAL: "The guest was never fully made.",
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
        """Choose the guest's hardware and devices, or refuse what the host cannot build. Creates nothing."""
        machine = self.hardware.plan(self.hypervisor, spec, machine_type)
        if spec.image.on_volume and not any(volume.boot_index == 0 for volume in spec.volumes):
            raise UnfitRequest("The guest has neither an image nor a volume to boot from.")
        return machine, planning.plan(self.context.conf, machine, spec.vifs, spec.volumes)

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
        self.update_record(**fields)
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
            raise DriverError("A newer request took this one's place.")
