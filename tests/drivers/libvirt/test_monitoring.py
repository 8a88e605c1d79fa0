"""What tools that read libvirt learn about a guest's server. The guests have nothing to boot."""

import xml.etree.ElementTree as ET

import libvirt
import pytest

from harness.drivers.hosts import successor
from harness.drivers.libvirt_sandbox import LibvirtSandbox, emulators
from harness.drivers.sandbox import FLAVOR, replace, vif
from tests.drivers.contract import no_urge
from tests.drivers.libvirt.test_hardware_record import edit_record
from wharfinger.common.model import FixedIp

pytestmark = pytest.mark.real

NOVA = "http://openstack.org/xmlns/libvirt/nova/1.1"
SMALL = replace(FLAVOR, memory_mb=64)
LIVE, STORED = libvirt.VIR_DOMAIN_AFFECT_LIVE, libvirt.VIR_DOMAIN_AFFECT_CONFIG


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with LibvirtSandbox(tmp_path_factory.mktemp("monitoring")) as sandbox:
        yield sandbox


def element(sandbox, guest, flags=LIVE):
    return ET.fromstring(sandbox.domain(guest).metadata(libvirt.VIR_DOMAIN_METADATA_ELEMENT, NOVA, flags))


def addresses(sandbox, guest, flags=LIVE):
    return [ip.get("address") for ip in element(sandbox, guest, flags).iterfind("ports/port/ip")]


def port(number):
    address = FixedIp(address=f"10.0.0.{number}", subnet_id="s", cidr="10.0.0.0/24")
    return vif(f"fa:16:3e:00:00:{number}", ips=(address,))


def test_the_element_follows_the_server_and_keeps_its_text_as_text(sandbox):
    flavor = replace(SMALL, name='a"<b>\x01', extra_specs={"k'<": "&v"})
    spec = sandbox.spec(name="</name>&", user_id="u", instance_name="instance-00000007", flavor=flavor)
    guest = sandbox.spawn(spec)
    found = element(sandbox, guest)
    assert (found.findtext("name"), found.find("flavor").get("name")) == ("</name>&", 'a"<b>\N{REPLACEMENT CHARACTER}')
    assert [(each.get("name"), each.text) for each in found.iter("extraSpec")] == [("k'<", "&v")]
    assert [found.find(path).get("uuid") for path in ("owner/user", "owner/project", "root")] == [
        "u",
        "p",
        spec.image.id,
    ]
    assert "<nova:instance" in sandbox.domain(guest).XMLDesc()
    assert ET.fromstring(sandbox.domain(guest).XMLDesc()).find("devices/memballoon/stats").get("period") == "10"

    sandbox.driver.set_devices(guest, [first := port(11)], [])
    assert addresses(sandbox, guest) == addresses(sandbox, guest, STORED) == ["10.0.0.11"]

    spec = replace(spec, name="rebuilt", vifs=(first,))
    sandbox.driver.rebuild(guest, sandbox.node_id, spec, keep_disks=False, start=False)
    assert element(sandbox, guest, STORED).findtext("name") == "rebuilt"

    resized, spec = successor(guest, shared=False), replace(spec, flavor=replace(SMALL, name="larger", memory_mb=128))
    sandbox.driver.receive(resized, sandbox.node_id, spec, sandbox.driver.send(guest, 0), copy_disks=True)
    sandbox.driver.power_on(resized)
    assert (element(sandbox, resized).findtext("flavor/memory"), addresses(sandbox, resized)) == ("128", ["10.0.0.11"])
    assert sandbox.domain(resized).name() == "instance-00000007"
    sandbox.driver.power_off(resized, 0)
    sandbox.driver.power_on(guest)
    assert element(sandbox, guest).findtext("flavor/memory") == "64"
    for each in (resized, guest):
        sandbox.driver.destroy(each, shared_disks=True)


@pytest.mark.slow
def test_a_guest_of_the_release_is_described_while_it_runs_and_gets_a_balloon_at_its_next_boot(sandbox):
    spec = sandbox.spec(flavor=SMALL, user_id="u", no_config_drive=True)
    with sandbox.configured(mem_stats_period_seconds=0):
        guest = sandbox.spawn(spec)
        edit_record(sandbox, guest, lambda record: record.pop("description"))
        sandbox.driver.reboot(guest, 0)
    name, processes = sandbox.domain(guest).name(), emulators(guest.server_id)
    assert "nova" not in sandbox.domain(guest).XMLDesc()

    spec = replace(spec, instance_name=name)
    sandbox.driver.describe(guest, spec)
    assert (element(sandbox, guest).find("owner/user").get("uuid"), emulators(guest.server_id)) == ("u", processes)
    sandbox.driver.suspend(guest)
    sandbox.driver.describe(guest, replace(spec, name="asleep"))
    sandbox.driver.power_on(guest)
    assert element(sandbox, guest).findtext("name") == "asleep"

    with sandbox.neighbour(shared=False) as other:
        moved = successor(guest, shared=False)
        offer = other.driver.listen(moved, other.node_id, replace(spec, name="moved"), copy_disks=True)
        sandbox.driver.send_live(guest, offer, copy_disks=True, urge=no_urge)
        sandbox.driver.destroy(guest, shared_disks=True)
        assert (element(other, moved).findtext("name"), other.domain(moved).name()) == ("moved", name)
        assert "<memballoon model='none'" in other.domain(moved).XMLDesc()
        other.driver.reboot(moved, 0)
        assert "<memballoon model='virtio'" in other.domain(moved).XMLDesc()
        other.driver.destroy(moved, shared_disks=True)
