"""What the modules that render devices share: their input, and helpers for XML elements."""

import re
import xml.etree.ElementTree as ET
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from oslo_config import cfg

from wharfinger.drivers.base import DriverError, GuestRef
from wharfinger.drivers.libvirt.description import Description
from wharfinger.drivers.libvirt.devices.model import Devices
from wharfinger.drivers.libvirt.machine import Machine
from wharfinger.drivers.libvirt.parts import Kind, LocatedPart

NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class DiskOptions:
    # By libvirt's type of disk: file, block or network.
    cache_modes: Mapping[str, str] = field(default_factory=dict)
    # For local disks.
    discard: str = "unmap"

    @classmethod
    def of(cls, conf: cfg.ConfigOpts) -> Self:
        pairs = (entry.partition("=") for entry in conf.libvirt.disk_cachemodes)
        return cls({kind: mode for kind, _, mode in pairs}, conf.libvirt.hw_disk_discard)


@dataclass(frozen=True)
class Definition:
    """Everything from which a guest's domain XML is built on this host."""

    guest: GuestRef
    virt_type: str
    machine: Machine
    parts: Sequence[LocatedPart]
    devices: Devices
    disk_options: DiskOptions = field(default_factory=DiskOptions)
    description: Description | None = None
    # 0 is no memory balloon.
    memory_stats_period: int = 0

    def only(self, kind: Kind) -> LocatedPart:
        (part,) = (part for part in self.parts if part.kind is kind)
        return part


def add(parent: ET.Element, tag: str, text: str = "", /, **attributes: str) -> ET.Element:
    element = ET.SubElement(parent, tag, attributes)
    element.text = NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", text)
    return element


def child(parent: ET.Element, path: str) -> ET.Element:
    """An element that must exist."""
    return parent.findall(path)[0]


def replace_children(element: ET.Element, donor: ET.Element, *tags: str) -> None:
    for tag in tags:
        element[:] = [*(each for each in element if each.tag != tag), *donor.findall(tag)]


def reconnect(device: ET.Element, theirs: ET.Element | None, *tags: str) -> None:
    """Give a device the type, the source and these other children of its counterpart on the destination."""
    if theirs is None:
        raise DriverError("The guest has a disk or a port that its destination lacks.")
    device.set("type", theirs.attrib["type"])
    replace_children(device, theirs, "source", *tags)
