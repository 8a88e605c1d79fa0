"""Domain XML that limits a guest's use of CPU, disks and network. Each limit has libvirt's name."""

import xml.etree.ElementTree as ET
from collections.abc import Mapping

from wharfinger.drivers.libvirt.domain.elements import add


def add_cputune(domain: ET.Element, limits: Mapping[str, int]) -> None:
    _add_values(domain, "cputune", limits)


def add_iotune(disk: ET.Element, limits: Mapping[str, int]) -> None:
    _add_values(disk, "iotune", limits)


def add_bandwidth(interface: ET.Element, limits: Mapping[str, int]) -> None:
    """Each name is a direction and an attribute, such as inbound_average."""
    directions: dict[str, dict[str, str]] = {}
    for name, limit in limits.items():
        direction, _, attribute = name.partition("_")
        directions.setdefault(direction, {})[attribute] = str(limit)
    if directions:
        bandwidth = add(interface, "bandwidth")
        for direction, attributes in directions.items():
            add(bandwidth, direction, **attributes)


def _add_values(parent: ET.Element, tag: str, limits: Mapping[str, int]) -> None:
    if limits:
        element = add(parent, tag)
        for name, limit in limits.items():
            add(element, name, str(limit))
