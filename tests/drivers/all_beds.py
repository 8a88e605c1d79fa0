"""The beds that the contract suite runs on."""

from tests.drivers.beds import FakeBed
from tests.drivers.libvirt_bed import LibvirtBed

BEDS = [FakeBed, LibvirtBed]
