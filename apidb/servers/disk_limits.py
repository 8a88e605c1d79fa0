"""How many disks and volumes a server can have, as far as that is known before a host is asked."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol, Self

from wharfinger.apidb.records.server import Boot, Server
from wharfinger.apidb.servers.refusals import TooManyDevices
from wharfinger.common import properties as table
from wharfinger.common.guest import disks
from wharfinger.common.guest.hardware import Requested
from wharfinger.common.model import Flavor, Image

ROOT_DEVICE = "/dev/vda"


class _Volume(Protocol):
    @property
    def device(self) -> str: ...

    @property
    def bus(self) -> str | None: ...

    @property
    def device_type(self) -> str | None: ...


@dataclass(frozen=True)
class DiskCount:
    # The disks and volumes, and the volumes other than the root.
    total: int
    volumes: int
    # This also counts a config drive.
    by_bus: Counter[str]
    bus_limits: Mapping[str, int]
    # The buses of the devices that name none.
    disk_bus: str
    cdrom_bus: str

    @classmethod
    def of(cls, flavor: Flavor, image: Image, boot: Boot, volumes: Iterable[_Volume]) -> Self:
        properties = image.properties
        adapter = table.VMWARE_ADAPTER.of(properties)
        scsi_adapter = None if adapter == disks.IDE else adapter
        disk_bus = table.DISK_BUS.of(properties) or (disks.SCSI if scsi_adapter else adapter or disks.VIRTIO)
        # If the image names no machine type, the host's default may be q35.
        may_be_q35 = "q35" in (table.MACHINE_TYPE.of(properties) or "q35") and disk_bus != disks.IDE
        cdrom_bus = table.CDROM_BUS.of(properties) or (disks.SCSI if may_be_q35 else disks.IDE)
        placed = [(volume, volume.device == ROOT_DEVICE) for volume in volumes]
        by_bus = Counter(disk.bus or disk_bus for disk in disks.local_disks(flavor, image, boot.local_disks))
        by_bus.update(
            disks.volume_bus(disk_bus, cdrom_bus, volume.bus, volume.device_type, boots=boots)
            for volume, boots in placed
        )
        total = by_bus.total()
        if not boot.no_config_drive or image.needs_config_drive:
            by_bus[cdrom_bus] += 1
        limits = disks.bus_limits(table.SCSI_MODEL.of(properties) or scsi_adapter)
        return cls(total, sum(not boots for _, boots in placed), by_bus, limits, disk_bus, cdrom_bus)

    @classmethod
    def of_server(cls, server: Server) -> Self:
        return cls.of(server.flavor, server.image, server.boot, server.volumes)

    def overfull_bus(self, before: "DiskCount | None" = None) -> str | None:
        """A bus that a change leaves as it was `before` passes, since the host has accepted it."""
        changed = {
            bus: limit
            for bus, limit in self.bus_limits.items()
            if not before or self.by_bus[bus] > before.by_bus[bus] or limit != before.bus_limits.get(bus)
        }
        return disks.overfull(self.by_bus, changed)

    def full_bus(self, rescue: Requested) -> str | None:
        """The bus of a rescue disk, if it has no room for it. The virtio limit leaves room."""
        usual = self.cdrom_bus if rescue.get(table.RESCUE_DEVICE) == "cdrom" else self.disk_bus
        bus = rescue.get(table.RESCUE_BUS) or usual
        return bus if bus != disks.VIRTIO and 0 < self.bus_limits.get(bus, 0) <= self.by_bus[bus] else None

    def check_total(self, configured: int) -> None:
        """`configured` is the option max_disk_devices_to_attach."""
        if 0 <= configured < self.total:
            raise TooManyDevices(
                f"The maximum allowed number of disk devices ({configured}) to attach to a single instance has been "
                "exceeded."
            )
        if self.volumes > disks.MAX_VOLUMES:
            raise TooManyDevices(f"A server can have at most {disks.MAX_VOLUMES} volumes besides its root volume.")
