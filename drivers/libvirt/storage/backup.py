"""A copy of a running guest's file as it was at one moment. QEMU makes it, and the guest does not notice."""

import logging
import threading
import xml.etree.ElementTree as ET
from contextlib import AbstractContextManager
from pathlib import Path

import libvirt

from wharfinger.drivers import programs
from wharfinger.drivers.base import DriverError, HypervisorUnavailable
from wharfinger.drivers.libvirt.parts import LocatedPart

LOG = logging.getLogger(__name__)

POLL_SECONDS = 0.1


def copy(
    domain: libvirt.virDomain,
    disk: LocatedPart,
    target: Path,
    closed: threading.Event,
    moment: AbstractContextManager[None],
) -> None:
    """`target` is a blank qcow2 file of the disk's size."""
    if _is_copying(domain):
        # It was begun before the daemon restarted.
        domain.abortJob()
        _wait(domain, closed)
    with moment:
        domain.backupBegin(_request(domain, disk, target), None, libvirt.VIR_DOMAIN_BACKUP_BEGIN_REUSE_EXTERNAL)
    _wait(domain, closed)
    result = domain.jobStats(libvirt.VIR_DOMAIN_JOB_STATS_COMPLETED)
    if result.get("type") != libvirt.VIR_DOMAIN_JOB_COMPLETED:
        LOG.error("The copy of %s's disk failed: %s", domain.name(), result)
        raise programs.failure("copy the disk", result.get("errmsg", ""))


def _is_copying(domain: libvirt.virDomain) -> bool:
    return bool(domain.jobStats().get("operation") == libvirt.VIR_DOMAIN_JOB_OPERATION_BACKUP)


def _wait(domain: libvirt.virDomain, closed: threading.Event) -> None:
    while _is_copying(domain):
        if closed.wait(POLL_SECONDS):
            raise HypervisorUnavailable("The driver was closed.")


def _request(domain: libvirt.virDomain, disk: LocatedPart, target: Path) -> str:
    for device in ET.fromstring(domain.XMLDesc()).iterfind("devices/disk"):
        source, name = device.find("source"), device.find("target")
        if source is not None and name is not None and source.get("file") == str(disk.source):
            request = ET.Element("domainbackup")
            entry = ET.SubElement(ET.SubElement(request, "disks"), "disk", name=name.attrib["dev"], type="file")
            ET.SubElement(entry, "target", file=str(target))
            ET.SubElement(entry, "driver", type="qcow2")
            return ET.tostring(request, encoding="unicode")
    raise DriverError("The guest does not have its root disk attached.")
