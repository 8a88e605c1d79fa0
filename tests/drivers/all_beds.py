"""The beds that the contract suite runs on."""

from tests.drivers.beds import FakeBed
from tests.drivers.ceph_bed import CephBed
from tests.drivers.libvirt_bed import LibvirtBed
from tests.hyperv.bed import HypervBed
from tests.ironic.bed import IronicBed

BEDS = [FakeBed, HypervBed, IronicBed, LibvirtBed, CephBed]
