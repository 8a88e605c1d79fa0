"""A flavor's `quota:*` limits. A private libvirtd cannot limit CPU or network, so libvirt only parses those."""

import contextlib
import dataclasses
import json
import xml.etree.ElementTree as ET

import libvirt
import libvirt_qemu
import pytest

from harness.drivers.libvirt_sandbox import LibvirtSandbox
from harness.drivers.sandbox import FLAVOR, replace, vif
from wharfinger.common.guest.usage_limits import CPU_TRAIT, DISK_TRAIT, GROUPS, NETWORK_TRAIT
from wharfinger.drivers.base import UnfitRequest
from wharfinger.drivers.libvirt.devices.model import Devices, Plug, Wiring
from wharfinger.drivers.libvirt.domain import domain_xml
from wharfinger.drivers.libvirt.hardware import limits


@pytest.fixture(scope="module")
def shared_sandbox(tmp_path_factory):
    with LibvirtSandbox(tmp_path_factory.mktemp("limits")) as sandbox:
        yield sandbox


@pytest.fixture
def sandbox(shared_sandbox):
    yield shared_sandbox
    shared_sandbox.destroy_all()


def spec_with(sandbox, **quotas):
    specs = {f"quota:{name}": str(value) for name, value in quotas.items()}
    flavor = replace(FLAVOR, memory_mb=64, ephemeral_gb=1, extra_specs=specs)
    return sandbox.spec(flavor=flavor, image=sandbox.blank_image, vifs=(vif(),))


def throttles(sandbox, guest):
    """The limits that QEMU has on each disk that the guest can write to."""
    reply = libvirt_qemu.qemuMonitorCommand(sandbox.domain(guest), json.dumps({"execute": "query-block"}), 0)
    disks = [each["inserted"] for each in json.loads(reply)["return"] if not each["inserted"]["ro"]]
    names = [f"{unit}{way}" for unit in ("bps", "iops") for way in ("", "_rd", "_wr")]
    return [{name: disk[name] for name in names if disk[name]} for disk in disks]


@pytest.mark.slow
def test_qemu_limits_each_local_disk_after_every_start_until_the_flavor_changes(sandbox):
    driver = sandbox.driver
    guest = sandbox.spawn(spec_with(sandbox, disk_read_bytes_sec=10**7, disk_total_iops_sec=300, cpu_quota=-1))
    expected = [{"bps_rd": 10**7, "iops": 300}] * 2
    assert throttles(sandbox, guest) == expected
    for halt in (lambda: driver.power_off(guest, 0), lambda: driver.suspend(guest)):
        halt()
        driver.power_on(guest)
        assert throttles(sandbox, guest) == expected
    driver.rebuild(guest, "", spec_with(sandbox, disk_write_iops_sec=50), keep_disks=True, start=True)
    assert throttles(sandbox, guest) == [{"iops_wr": 50}] * 2
    driver.rebuild(guest, "", spec_with(sandbox, disk_write_iops_sec=0), keep_disks=True, start=True)
    assert throttles(sandbox, guest) == [{}] * 2


@pytest.mark.parametrize("name", ["cpu_shares", "vif_inbound_average"])
def test_a_host_neither_offers_nor_ignores_a_limit_that_it_cannot_enforce(sandbox, name):
    assert GROUPS.keys() & sandbox.driver.nodes()[0].traits == {DISK_TRAIT}
    with pytest.raises(UnfitRequest, match=f"quota:{name}=100"):
        sandbox.spawn(spec_with(sandbox, **{name: 100}))


def test_libvirt_reads_the_limits_on_cpu_and_network_also_after_a_live_migration(sandbox, monkeypatch):
    definitions, render = [], domain_xml.render
    monkeypatch.setattr(limits, "traits", lambda *_, **__: GROUPS)
    monkeypatch.setattr(domain_xml, "render", lambda definition: definitions.append(definition) or render(definition))
    sandbox.restart_daemon()
    rates = {"vif_inbound_average": 100, "vif_inbound_peak": 200, "vif_inbound_burst": 50, "vif_outbound_average": 7}
    with contextlib.suppress(UnfitRequest):
        sandbox.spawn(
            spec_with(sandbox, cpu_shares=512, cpu_period=20000, cpu_quota=10000, disk_read_iops_sec=9, **rates)
        )
    monkeypatch.undo()
    sandbox.restart_daemon()

    (planned,) = definitions
    nic = replace(planned.devices.nics[0], wiring=Wiring(plug=Plug.OVS, bridge="br-int"))
    machine = replace(planned.machine, user_network=False)
    tapped = dataclasses.replace(planned, virt_type="test", machine=machine, devices=Devices.of(nic))
    with contextlib.closing(libvirt.open("test:///default")) as parser:
        running = parser.defineXMLFlags(render(tapped), libvirt.VIR_DOMAIN_DEFINE_VALIDATE).XMLDesc()
    for domain in map(ET.fromstring, (running, domain_xml.relocate(running, render(tapped), tapped))):
        cpu = {each.tag: each.text for each in domain.find("cputune")}
        assert cpu == {"shares": "512", "period": "20000", "quota": "10000"}
        assert {each.tag: each.attrib for each in domain.find("devices/interface/bandwidth")} == {
            "inbound": {"average": "100", "peak": "200", "burst": "50"},
            "outbound": {"average": "7"},
        }
        assert [each.text for each in domain.iterfind("devices/disk/iotune/read_iops_sec")] == ["9", "9"]


@pytest.mark.parametrize(
    ("uri", "user_networking", "file", "text", "expected"),
    [
        ("qemu:///system", False, "cgroup.controllers", "cpuset cpu io\n", {CPU_TRAIT, NETWORK_TRAIT}),
        ("qemu:///system", False, "cgroup.controllers", "cpuset io\n", {NETWORK_TRAIT}),
        ("qemu+unix:///system?socket=/a", True, "cpu/cpu.cfs_quota_us", "-1\n", {CPU_TRAIT}),
        ("qemu+unix:///session?socket=/system", False, "cgroup.controllers", "cpu\n", set()),
    ],
)
def test_which_limits_a_host_offers(tmp_path, uri, user_networking, file, text, expected):
    (tmp_path / "cpu").mkdir()
    (tmp_path / file).write_text(text)
    assert set(limits.traits(uri, user_networking=user_networking, cgroups=tmp_path)) == {DISK_TRAIT, *expected}
