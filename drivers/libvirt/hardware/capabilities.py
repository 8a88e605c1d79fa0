"""The virtual hardware that this host's libvirt and QEMU support."""

import fnmatch
import json
import logging
import re
import xml.etree.ElementTree as ET
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import libvirt

from wharfinger.common import properties as table
from wharfinger.drivers import programs
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.domain.user_network import NIC_DEVICES
from wharfinger.drivers.libvirt.machine import ARCHITECTURE, Uefi

LOG = logging.getLogger(__name__)

DISK_BUSES = ("virtio", "scsi", "sata", "ide", "usb")
VIDEO_MODELS = tuple(table.VIDEO_MODELS.split())
# libvirt does not say which of these models QEMU has, and distributions leave some out. Each has QEMU's name for it.
DEVICES = {
    table.NIC_MODEL: NIC_DEVICES,
    table.SCSI_MODEL: {
        "virtio-scsi": "virtio-scsi-pci",
        "lsilogic": "lsi53c895a",
        "lsisas1068": "mptsas1068",
        "lsisas1078": "megasas",
        "vmpvscsi": "pvscsi",
    },
    table.USB_MODEL: {"qemu-xhci": "qemu-xhci", "nec-xhci": "nec-usb-xhci"},
    table.SOUND_MODEL: {
        "ac97": "AC97",
        "es1370": "ES1370",
        "ich6": "intel-hda",
        "ich9": "ich9-intel-hda",
        "sb16": "sb16",
        "usb": "usb-audio",
        "virtio": "virtio-sound-pci",
    },
}
# The first versions of libvirt that have these.
VIRTIO_SOUND, ADDRESS_WIDTH = 10_004_000, 8_007_000
# Where distributions, and then operators, describe QEMU's firmware. A later file replaces one of the same name.
FIRMWARE_FOLDERS = (Path("/usr/share/qemu/firmware"), Path("/etc/qemu/firmware"))
SPECIAL_FIRMWARE = {"secure-boot", "enrolled-keys", "requires-smm"}


@dataclass(frozen=True, kw_only=True)
class MachineCapabilities:
    """What a guest of one machine type can have."""

    machine_type: str
    max_vcpus: int
    disk_buses: tuple[str, ...]
    video_models: tuple[str, ...]
    uefi: Uefi | None

    @property
    def cdrom_buses(self) -> tuple[str, ...]:
        return tuple(bus for bus in self.disk_buses if bus != "virtio")


class Capabilities:
    def __init__(self, api: libvirt.virConnect, virt_type: str) -> None:
        self.api = api
        self.virt_type = virt_type
        self._known: dict[str, MachineCapabilities] = {}
        machines = ET.fromstring(api.getCapabilities()).iterfind(f"guest/arch[@name='{ARCHITECTURE}']//machine")
        self.machine_types = {str(each.text) for each in machines if re.match(r"(pc|q35)(-|$)", each.text or "")}

    def has_machine_type(self, machine_type: str) -> bool:
        return machine_type in self.machine_types

    def models(self) -> dict[table.Property[str], list[str]]:
        """For each property in DEVICES, the models that QEMU has. If it cannot be asked, it is assumed to have all."""
        emulator = self.describe().findtext("path", "")
        try:
            listing = programs.run([emulator, "-device", "help"], folder=Path("/"), purpose="list QEMU's devices")
        except (OSError, DriverError) as error:
            LOG.warning("Cannot run %s, so the host may offer device models that it lacks: %s", emulator, error)
            listing = None
        models = {
            row: [model for model, device in devices.items() if listing is None or f'name "{device}"' in listing]
            for row, devices in DEVICES.items()
        }
        if self.api.getLibVersion() < VIRTIO_SOUND:
            models[table.SOUND_MODEL] = [model for model in models[table.SOUND_MODEL] if model != "virtio"]
        return models

    def address_modes(self, cpu_mode: str | None) -> list[str]:
        """Software emulation has a fixed width."""
        if self.virt_type != "kvm" or self.api.getLibVersion() < ADDRESS_WIDTH:
            return []
        return ["emulate", "passthrough"] if cpu_mode == "host-passthrough" else ["emulate"]

    def machine_caps(self, machine_type: str) -> MachineCapabilities | None:
        if self.has_machine_type(machine_type) and machine_type not in self._known:
            self._known[machine_type] = self._probe(machine_type)
        return self._known.get(machine_type)

    def _probe(self, machine_type: str) -> MachineCapabilities:
        described = self.describe(machine_type)

        def offered(path: str, known: tuple[str, ...]) -> tuple[str, ...]:
            values = {value.text for value in described.iterfind(f"devices/{path}/value")}
            return tuple(each for each in known if each in values)

        versioned = described.findtext("machine") or machine_type
        return MachineCapabilities(
            machine_type=versioned,
            max_vcpus=int(next(described.iter("vcpu")).attrib["max"]),
            disk_buses=offered("disk/enum[@name='bus']", DISK_BUSES),
            video_models=offered("video/enum[@name='modelType']", VIDEO_MODELS),
            uefi=next(_plain_uefi(versioned), None),
        )

    def describe(self, machine_type: str | None = None) -> ET.Element:
        return ET.fromstring(self.api.getDomainCapabilities(None, ARCHITECTURE, machine_type, self.virt_type))


def _plain_uefi(machine_type: str) -> Iterator[Uefi]:
    """UEFI firmware without Secure Boot.

    libvirt could choose by itself, but would not name the template, and a private libvirtd cannot create files.
    """
    descriptors = {path.name: path for folder in FIRMWARE_FOLDERS for path in folder.glob("*.json")}
    for _, path in sorted(descriptors.items()):
        try:
            # An empty file disables the descriptor of the same name.
            described = json.loads(path.read_bytes() or b"{}")
            parts = [described.get("mapping", {}).get(name) for name in ("executable", "nvram-template")]
            targets = [target for target in described.get("targets", ()) if target["architecture"] == ARCHITECTURE]
            if (
                all(part and part["format"] == "raw" and Path(part["filename"]).exists() for part in parts)
                and any(fnmatch.fnmatch(machine_type, glob) for target in targets for glob in target["machines"])
                and not SPECIAL_FIRMWARE.intersection(described["features"])
            ):
                yield Uefi(code=parts[0]["filename"], template=parts[1]["filename"])
        except (OSError, ValueError, KeyError) as error:
            LOG.warning("Cannot read the firmware descriptor %s: %r", path, error)
