"""Ports that the libvirt driver plugs for real. test_plugging.py runs this file in a new network namespace."""

import contextlib
import copy
import os
import re
import xml.etree.ElementTree as ET

import libvirt
import pytest

from harness import until
from harness.drivers.hosts import successor
from harness.drivers.libvirt_sandbox import LibvirtSandbox
from harness.drivers.sandbox import BOOT_TIMEOUT, FLAVOR, new_guest, replace, vif
from tests.drivers.contract import LARGER
from tests.drivers.libvirt.devices.switches import OpenVswitch, Taps, links, run
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.domain import interface_xml

pytestmark = pytest.mark.real

MTU = 1400
KINDS = {
    "ovs": {"datapath_type": "netdev"},
    "early tap": {"datapath_type": "netdev", "ovs_create_tap": True},
    "hybrid": {"datapath_type": "netdev", "ovs_hybrid_plug": True},
    "bridge": {"bridge_name": "provider"},
}
# The NIC whose MAC address ends in N is 10.77.N.2, and tells when it has had an answer of the largest size.
PING = b"""#!/bin/sh
while sleep 1; do
    for nic in /sys/class/net/eth*; do
        n=$(cut -c 17 $nic/address)
        ip address add 10.77.$n.2/24 dev ${nic##*/} 2>/dev/null && ip link set ${nic##*/} up && echo "FOUND $n."
        ping -c 1 -W 1 -s 1372 10.77.$n.1 >/dev/null 2>&1 && echo "REACHED $n."
    done
done &
"""


def port_of(kind):
    port = vif(f"fa:16:3e:00:00:0{[*KINDS].index(kind)}", mtu=MTU, details=KINDS[kind])
    return replace(port, vif_type="bridge") if kind == "bridge" else port


def link(prefix, port):
    return prefix + port.port_id[:11]


@pytest.fixture(scope="module")
def switch(tmp_path_factory):
    assert os.stat("/proc/self/ns/net").st_ino != os.stat(f"/proc/{os.getppid()}/ns/net").st_ino
    assert [*links()] == ["lo"], "This namespace is not a new one."
    run("ip", "link", "set", "lo", "up")
    run("ip", "link", "add", "name", "provider", "up", "type", "bridge")
    with OpenVswitch(tmp_path_factory.mktemp("ovs")) as switch:
        run("ip", "link", "set", "dev", "br-int", "up")
        for number, kind in enumerate(KINDS):
            run("ip", "address", "add", f"10.77.{number}.1/24", "dev", "provider" if kind == "bridge" else "br-int")
        yield switch


@pytest.fixture(scope="module")
def shared_sandbox(switch, tmp_path_factory):
    sandbox = LibvirtSandbox(tmp_path_factory.mktemp("host"))
    sandbox.settings = {"user_networking": "false", "ovsdb_connection": switch.connection}
    with sandbox:
        yield sandbox


@pytest.fixture
def taps(monkeypatch):
    add_interface = interface_xml.add_interface

    def add_with_a_tap(devices, machine, nic):
        add_interface(devices, machine, nic)
        taps.described.append(copy.deepcopy(devices[-1]))
        taps.stand_in(devices[-1])

    monkeypatch.setattr(interface_xml, "add_interface", add_with_a_tap)
    with contextlib.closing(Taps()) as taps:
        taps.described = []
        yield taps


@pytest.fixture
def sandbox(shared_sandbox, switch, taps):
    before = {*links()}
    yield shared_sandbox
    shared_sandbox.destroy_all()
    taps.close()
    assert ({*links()}, switch.ports()) == (before, {})


def wait_for_traffic(sandbox, guest, *kinds):
    start = len(sandbox.driver.console_log(guest, 2**20))
    numbers = {str([*KINDS].index(kind)) for kind in kinds}
    until(
        lambda: numbers <= {*re.findall(r"REACHED (\d)\.", sandbox.driver.console_log(guest, 2**20)[start:])},
        BOOT_TIMEOUT,
    )


def test_each_kind_of_port_carries_traffic_and_can_be_taken_from_the_running_guest(sandbox, switch, taps):
    plain, early, hybrid, bridged = ports = [*map(port_of, KINDS)]
    guest = sandbox.spawn(sandbox.bootable_spec(vifs=tuple(ports), user_data=PING))
    wait_for_traffic(sandbox, guest, *KINDS)
    assert switch.ports() == {
        name: {"iface-id": port.port_id, "attached-mac": port.mac, "iface-status": "active", "vm-uuid": guest.server_id}
        for prefix, port in (("tap", plain), ("tap", early), ("qvo", hybrid))
        for name in [link(prefix, port)]
    }
    assert [links()[name]["mtu"] for name in (link("tap", early), link("qvo", hybrid), link("qvb", hybrid))] == [
        MTU
    ] * 3

    sandbox.driver.set_devices(guest, [early, bridged], [])
    assert [*switch.ports()] == [link("tap", early)]
    assert not {link("qbr", hybrid), link("qvo", hybrid), link("tap", plain)} & {*links()}
    wait_for_traffic(sandbox, guest, "early tap", "bridge")

    taps.cabled, start = False, len(sandbox.driver.console_log(guest, 2**20))
    sandbox.driver.set_devices(guest, [early, bridged, hybrid], [])
    assert switch.ports().keys() == {link("tap", early), link("qvo", hybrid)}
    until(lambda: "FOUND 2." in sandbox.driver.console_log(guest, 2**20)[start:], BOOT_TIMEOUT)


def test_a_running_guest_takes_exactly_as_many_ports_as_its_host_reports(sandbox, taps):
    taps.cabled = False
    guest = sandbox.spawn(sandbox.spec(image=replace(sandbox.blank_image, properties={"hw_machine_type": "q35"})))
    limit = sandbox.driver.hardware_record(guest).max_ports_running
    *ports, extra = (replace(port_of("bridge"), mac=f"fa:16:3e:00:01:{number:02x}") for number in range(limit + 1))
    sandbox.driver.set_devices(guest, ports, [])
    assert sandbox.driver.hardware_record(guest).max_ports_running == limit
    with pytest.raises(DriverError, match="no free slot"):
        sandbox.driver.set_devices(guest, [*ports, extra], [])


def test_libvirt_takes_the_interfaces_as_they_are_written(sandbox, taps):
    image = replace(sandbox.blank_image, properties={"hw_vif_multiqueue_enabled": "true"})
    ports = tuple(port_of(kind) for kind in KINDS if kind != "early tap")
    sandbox.spawn(sandbox.spec(vifs=ports, image=image, flavor=replace(FLAVOR, vcpus=2)))
    sandbox.spawn(sandbox.spec(vifs=(port_of("early tap"),)))
    domain = ET.fromstring("<domain type='qemu'><name>a</name><memory>1024</memory><os><type>hvm</type></os></domain>")
    ET.SubElement(domain, "devices").extend(taps.described)
    defined = sandbox.connect().defineXMLFlags(ET.tostring(domain).decode(), libvirt.VIR_DOMAIN_DEFINE_VALIDATE)
    kept = ET.fromstring(defined.XMLDesc()).findall("devices/interface")
    defined.undefine()
    assert [each.get("type") for each in kept] == ["ethernet", "bridge", "bridge", "ethernet"]
    assert [each.find("mtu").get("size") for each in kept] == [str(MTU)] * 4
    assert [driver.get("queues") for each in kept for driver in each.iter("driver")] == ["2"] * 3
    assert kept[3].find("target").get("managed") == "no"


def test_a_port_is_plugged_again_after_the_host_boots_or_a_plug_was_cut_short(sandbox, switch, taps):
    plain, hybrid = port_of("ovs"), port_of("hybrid")
    guest = sandbox.spawn(sandbox.spec(vifs=(plain, hybrid)))
    plugged = switch.ports()
    sandbox.cut_power()
    taps.close()
    for name in plugged:
        switch.vsctl("del-port", name)
    sandbox.driver.power_on(guest)
    assert switch.ports() == plugged
    assert links()[link("qvb", hybrid)]["master"] == link("qbr", hybrid)


def test_a_resize_in_place_keeps_its_port_and_a_live_migrations_destination_plugs_ahead(sandbox, switch):
    port = port_of("ovs")
    old = sandbox.spawn(sandbox.spec(vifs=(port,)))
    new, spec = successor(old, shared=True), sandbox.spec(flavor=LARGER, vifs=(port,))
    sandbox.driver.receive(new, sandbox.node_id, spec, sandbox.driver.send(old, 0), copy_disks=False)
    sandbox.driver.power_on(new)
    sandbox.driver.destroy(old, shared_disks=False)
    assert [*switch.ports()] == [link("tap", port)]
    sandbox.driver.suspend(new)
    sandbox.driver.power_on(new)
    assert link("tap", port) in switch.ports().keys() & links()
    sandbox.driver.destroy(new, shared_disks=True)
    assert not switch.ports()
    sandbox.driver.listen(new_guest(), sandbox.node_id, spec, copy_disks=True)
    assert [*switch.ports()] == [link("tap", port)]


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"vif_type": "vhostuser"}, "of type vhostuser"), ({"vif_type": "bridge"}, "no bridge for the network")],
)
def test_a_port_that_cannot_be_plugged_fails_the_spawn(sandbox, changes, words):
    with pytest.raises(DriverError, match=words):
        sandbox.spawn(sandbox.spec(vifs=(port_of("hybrid"), replace(port_of("ovs"), **changes))))


def test_os_brick_gets_its_privileged_helper(sandbox, caplog):
    """It reads the name of the iSCSI initiator as root, if there is one."""
    from os_brick import privileged

    with sandbox.configured(volume_protocols="iscsi"):
        assert privileged.default.channel.running
    assert "has a failure, and will retry" not in caplog.text
