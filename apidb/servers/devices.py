"""Accepting changes to a server's ports and volumes. Changes are queued on the attachments and run one at a time.

Only the user's token can create a volume in the user's project. So the API runs the first reconcile task of each volume
itself, under the usual lease: if the API dies, a conductor finds the unfinished work.
"""

import copy
import dataclasses
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeVar

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.records.attachment import (
    DeviceAttachment,
    Goal,
    Pending,
    Phase,
    PortAttachment,
    Running,
    VolumeAttachment,
    VolumeRequest,
)
from wharfinger.apidb.records.server import Planned, Request, VmState
from wharfinger.apidb.schema.server_locks import lock_servers, wake_servers
from wharfinger.apidb.schema.tables import ATTACHMENTS, CLAIMS
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.attachments import (
    device_change,
    first_in_use,
    has_queued_detach,
    next_position,
    shown_volume,
)
from wharfinger.apidb.servers.disk_limits import ROOT_DEVICE, DiskCount
from wharfinger.apidb.servers.refusals import Busy, NoSuchDevice, ResourceInUse, TooManyDevices, Unsuitable
from wharfinger.apidb.servers.requests import LockedServer
from wharfinger.common.db.database import Conflict
from wharfinger.common.guest import disks
from wharfinger.common.guest.host_needs import MAX_PORTS
from wharfinger.common.model import Flavor, HardwareRecord, Image, LocalDisk

D = TypeVar("D", bound=DeviceAttachment)

MAX_INTERFACES = MAX_PORTS
RUNNING = (VmState.ACTIVE, VmState.PAUSED)
NO_FREE_SLOT = "The running server has no free PCI slot. Attach the {} while it is stopped."


class Devices:
    """The ports and volumes of a locked server."""

    def __init__(self, connection: sa.Connection, locked: LockedServer, request: Request) -> None:
        self._connection = connection
        self._locked = locked
        self._request = request
        self._stored = ATTACHMENTS.having(connection, "server_id", [locked.server.id])

    def port(self, port_id: str) -> PortAttachment:
        """A copy, for the caller to change and `save`. Raises NoSuchDevice."""
        return self._find(PortAttachment, "Port", port_id)

    def volume(self, volume_id: str) -> VolumeAttachment:
        """A copy, for the caller to change and `save`. Raises NoSuchDevice."""
        return self._find(VolumeAttachment, "Volume", volume_id)

    def next_device_name(self) -> str:
        server = self._locked.server
        taken = {item.request.device for item in self._stored if isinstance(item, VolumeAttachment)}
        return next(free_device_names(server.flavor, server.boot.local_disks, taken))

    def attach(self, attachment: DeviceAttachment, operation_id: str, *, max_disks: int = -1) -> None:
        """`max_disks` is the option max_disk_devices_to_attach."""
        kind = commands.AttachVolume if isinstance(attachment, VolumeAttachment) else commands.AttachInterface
        self._locked.check(device_change(kind, attachment))
        if isinstance(attachment, PortAttachment):
            self._check_room_for_port()
        named = [attachment.resource_id] if attachment.resource_id else []
        if in_use := first_in_use([attachment], ATTACHMENTS.having(self._connection, "resource_id", named)):
            raise ResourceInUse(in_use)
        if isinstance(attachment, VolumeAttachment):
            self._check_room(attachment.request, max_disks)
        attachment.position, attachment.phase = next_position(self._stored), Phase.ATTACHING
        attachment.queued_change = self._planned(kind)
        try:
            ATTACHMENTS.insert(self._connection, [attachment])
        except sa.exc.IntegrityError as error:
            raise Conflict from error
        if isinstance(attachment, VolumeAttachment):
            self._locked.server.volumes += (shown_volume(attachment, None),)
        self._begin(kind, attachment, operation_id)

    def detach(self, attachment: DeviceAttachment, operation_id: str) -> None:
        """A second detach does nothing."""
        if isinstance(attachment, VolumeAttachment) and attachment.request.device == ROOT_DEVICE:
            raise Unsuitable("Cannot detach a root device volume")
        kind = commands.DetachVolume if isinstance(attachment, VolumeAttachment) else commands.DetachInterface
        self._locked.check(device_change(kind, attachment))
        if isinstance(request := attachment.request, VolumeRequest) and self._locked.server.vm_state in RUNNING:
            self._require_removable(request)
        if attachment.phase is Phase.ATTACHING:
            raise Busy(self._locked.server.task_state or "attaching")
        if attachment.phase is Phase.ATTACHED and not has_queued_detach(attachment):
            attachment.queued_change = self._planned(kind)
            self.save(attachment)
            self._begin(kind, attachment, operation_id)

    def give_up(self, attachment: DeviceAttachment) -> None:
        """Undo an attach that was accepted, but failed before the API replied."""
        attachment.mark_detaching()
        self.save(attachment)

    def extend(self, attachment: VolumeAttachment) -> None:
        """The volume has already grown, whatever the server's state, so this is never refused."""
        if attachment.queued_change is None and attachment.phase is not Phase.DETACHING:
            attachment.queued_change = self._planned(commands.ExtendVolume)
            self.save(attachment)

    def refresh_ports(self, port_id: str | None = None, *, plugged: bool = False) -> None:
        for item in self._stored:
            if isinstance(item, PortAttachment) and port_id in (None, item.resource_id):
                port = copy.copy(item)
                # That event says only that the port is active, which may be known already.
                if not (plugged and port.is_reconciled and not port.is_activating):
                    port.refresh()
                port.plug_confirmed |= plugged
                ATTACHMENTS.save(self._connection, [item], [port])
        self._locked.wake()

    def set_delete_on_termination(self, attachment: VolumeAttachment, value: bool) -> None:
        server = self._locked.server
        attachment.request = msgspec.structs.replace(attachment.request, delete_on_termination=value)
        # The server's delete may have begun.
        attachment.delete_on_release &= value
        server.volumes = tuple(
            msgspec.structs.replace(shown, delete_on_termination=value) if shown.record_id == attachment.id else shown
            for shown in server.volumes
        )
        self.save(attachment)

    def save(self, attachment: DeviceAttachment) -> None:
        ATTACHMENTS.save(self._connection, [item for item in self._stored if item.id == attachment.id], [attachment])
        self._locked.wake()

    def _require_removable(self, request: VolumeRequest) -> None:
        if disks.is_fixed_while_running(request.bus, request.device_type):
            raise Unsuitable("A CD-ROM, or a volume on an ide or sata bus, can be detached only from a stopped server.")

    def _hardware(self) -> HardwareRecord | None:
        claim_id = self._locked.server.claim_id
        return CLAIMS.having(self._connection, "id", [claim_id])[0].hardware if claim_id else None

    def _check_room_for_port(self) -> None:
        ports = sum(isinstance(item, PortAttachment) and item.phase is not Phase.DETACHING for item in self._stored)
        hardware = self._hardware()
        if ports >= (limit := min((hardware and hardware.max_ports) or MAX_INTERFACES, MAX_INTERFACES)):
            raise TooManyDevices(f"This server can have at most {limit} interfaces.")
        slots = hardware.max_ports_running if hardware and self._locked.server.vm_state in RUNNING else None
        if slots is not None and ports >= slots:
            raise TooManyDevices(NO_FREE_SLOT.format("port"))

    def _check_room(self, volume: VolumeRequest, max_disks: int) -> None:
        server = self._locked.server
        before = DiskCount.of_server(server)
        after = DiskCount.of(server.flavor, server.image, server.boot, [*server.volumes, volume])
        after.check_total(max_disks)
        if server.claim_id and server.vm_state in RUNNING:
            # Only the host knows which slots the running guest has.
            slots = hardware.max_virtio_disks if (hardware := self._hardware()) else None
            if slots is None:
                others = {bus: limit for bus, limit in after.bus_limits.items() if bus != disks.VIRTIO}
                after = dataclasses.replace(after, bus_limits=others)
            elif max(slots, before.by_bus[disks.VIRTIO]) < after.by_bus[disks.VIRTIO] <= after.bus_limits[disks.VIRTIO]:
                raise TooManyDevices(NO_FREE_SLOT.format("volume"))
        if problem := after.overfull_bus(before):
            raise TooManyDevices(problem)

    def _find(self, kind: type[D], noun: str, resource_id: str) -> D:
        for item in self._stored:
            if isinstance(item, kind) and item.resource_id == resource_id and item.goal is not Goal.RELEASED:
                return copy.copy(item)
        raise NoSuchDevice(f"{noun} {resource_id} is not attached to the server.")

    def _planned(self, kind: type[commands.DeviceChange]) -> Planned:
        return Planned(kind=kind.kind, at=self._request.now, request=self._request)

    def _begin(self, kind: type[commands.DeviceChange], attachment: DeviceAttachment, operation_id: str) -> None:
        if self._locked.operation is None:
            self._locked.accept(device_change(kind, attachment), operation_id)
        else:
            self._locked.wake()


def free_device_names(flavor: Flavor, requested: Sequence[LocalDisk], taken: Collection[str]) -> Iterator[str]:
    """The unused device names. The first names are reserved for the root, and for the ephemeral and swap disks."""
    own = 1 + len(disks.local_disks(flavor, Image(id=""), requested))
    return (name for name in itertools.islice(disks.device_names("/dev/vd"), own, None) if name not in taken)


def leased_volume(
    attachment_id: str, server_id: str, position: int, request: VolumeRequest, volume_id: str | None, until: float
) -> VolumeAttachment:
    """An attachment that records the intent to reserve a volume, or to create one if there is no ID.

    The caller holds the lease for that work.
    """
    return VolumeAttachment(
        id=attachment_id,
        server_id=server_id,
        position=position,
        request=request,
        preexisting=volume_id is not None,
        resource_id=volume_id,
        goal=Goal.BOUND,
        attempts=1,
        progress=Running(until),
    )


def lease_port(port: PortAttachment, until: float) -> None:
    """Record the intent to set a new attachment's port up without a host. The caller holds the lease for that work."""
    port.goal, port.attempts, port.progress = Goal.BOUND, 1, Running(until)


def is_being_released(connection: sa.Connection, resource_ids: Collection[str]) -> bool:
    return any(item.goal is Goal.RELEASED for item in ATTACHMENTS.having(connection, "resource_id", resource_ids))


def end_leases(
    connection: sa.Connection, server_ids: Collection[str], resource_ids: Mapping[str, str | None], now: float
) -> None:
    """End the API's leases, and record the ID of each attachment's resource. None means that none was created."""
    lock_servers(connection, server_ids)
    stored = [item for item in ATTACHMENTS.having(connection, "id", list(resource_ids)) if item.attempts == 1]
    ended = [copy.copy(item) for item in stored]
    for item in ended:
        item.resource_id = resource_ids[item.id] or item.resource_id
        if isinstance(item.progress, Running):
            item.progress = Pending()
    ATTACHMENTS.save(connection, stored, ended)
    wake_servers(connection, server_ids, now)
