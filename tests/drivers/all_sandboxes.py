"""The sandboxes that the contract suite runs on."""

import pytest

from harness.drivers.libvirt_sandbox import LibvirtSandbox
from harness.drivers.sandbox import FakeSandbox
from tests.drivers.libvirt.ceph_sandbox import CephSandbox
from tests.hyperv.sandbox import HypervSandbox
from tests.ironic.sandbox import IronicSandbox

SANDBOXES = [FakeSandbox, HypervSandbox, IronicSandbox, LibvirtSandbox, CephSandbox]


def as_params(sandboxes):
    return [
        pytest.param(sandbox, marks=[getattr(pytest.mark, name) for name in sandbox.marks], id=sandbox.__name__)
        for sandbox in sandboxes
    ]
