"""The beds that the contract suite runs on."""

import pytest

from harness.drivers.beds import FakeBed
from harness.drivers.libvirt_bed import LibvirtBed
from tests.drivers.libvirt.ceph_bed import CephBed
from tests.hyperv.bed import HypervBed
from tests.ironic.bed import IronicBed

BEDS = [FakeBed, HypervBed, IronicBed, LibvirtBed, CephBed]


def as_params(beds):
    return [
        pytest.param(bed, marks=[getattr(pytest.mark, name) for name in bed.marks], id=bed.__name__) for bed in beds
    ]
