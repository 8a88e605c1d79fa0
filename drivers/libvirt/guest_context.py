"""What one call for one claim's guest has to work with."""

import threading
from dataclasses import dataclass
from typing import Any

from wharfinger.common.model import GuestSpec
from wharfinger.drivers.base import DriverContext, DriverError, GuestRef, HypervisorUnavailable, UnfitRequest
from wharfinger.drivers.libvirt import jobs
from wharfinger.drivers.libvirt.connection import Hypervisor
from wharfinger.drivers.libvirt.devices import planning
from wharfinger.drivers.libvirt.devices.connectors import Plumbing
from wharfinger.drivers.libvirt.devices.model import Devices
from wharfinger.drivers.libvirt.guest_registry import SAVING, STARTING, Found, GuestRegistry
from wharfinger.drivers.libvirt.hardware.selection import Hardware
from wharfinger.drivers.libvirt.machine import Machine
from wharfinger.drivers.libvirt.port_forwarding import Forwards
from wharfinger.drivers.libvirt.records import Stage
from wharfinger.drivers.libvirt.storage.disks import Disks

POLL_SECONDS = 0.1
ANOTHER_GUEST = "The host still has another guest of this server."
NOT_WHOLE = {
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
    census: GuestRegistry
    disks: Disks
    hardware: Hardware
    forwards: Forwards
    plumbing: Plumbing
    closed: threading.Event

    def plan(self, spec: GuestSpec, machine_type: str | None = None) -> tuple[Machine, Devices]:
        """It makes nothing, and refuses what the host cannot build."""
        machine = self.hardware.plan(self.hypervisor, spec, machine_type)
        if spec.image.on_volume and not any(volume.boot_index == 0 for volume in spec.volumes):
            raise UnfitRequest("The guest has neither an image nor a volume to boot from.")
        return machine, planning.plan(self.context.conf, machine, spec.vifs, spec.volumes)

    def find(self) -> Found | None:
        return self.census.look(self.hypervisor, self.guest.server_id, self.guest.claim_id)

    def require(self) -> Found:
        if found := self.find():
            return found
        raise DriverError("The guest is not on its host.")

    def require_whole(self) -> Found:
        found = self.require()
        if found.stage is not Stage.WHOLE:
            raise DriverError(NOT_WHOLE[found.stage])
        return found

    def settle(self) -> Found:
        """The whole guest, once no job of an earlier call holds it. A copy that nobody waits for is given up."""
        while True:
            before = self.require_whole()
            if before.state not in (STARTING, SAVING):
                operation = jobs.current(before.active).get("operation")
                if operation is None and (after := self.require_whole()).state == before.state:
                    return after
                if before.active and operation in (jobs.MIGRATION, jobs.BACKUP):
                    jobs.abort(before.active)
            self.give_way()
            self.wait()

    def admit(self, *, beside_source: bool = False, **fields: Any) -> Found:
        """Find the guest, or else put it on record with these fields, so that whatever is made for it is listed."""
        if found := self.find():
            return found
        for other in self.others():
            if not (beside_source and other.record):
                raise DriverError(ANOTHER_GUEST)
        self.note(**fields)
        return self.require()

    def others(self) -> list[Found]:
        return self.census.others(self.hypervisor, self.guest)

    def note(self, **changes: Any) -> None:
        self.census.note(self.guest, **changes)

    def wait(self) -> None:
        """Between two looks at something that takes time."""
        if self.closed.wait(POLL_SECONDS):
            raise HypervisorUnavailable("The driver was closed.")

    def give_way(self) -> None:
        if self.context.superseded(self.guest):
            raise DriverError("A newer request took this one's place.")
