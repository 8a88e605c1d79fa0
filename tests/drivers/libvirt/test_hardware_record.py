"""What a libvirt guest keeps when it is created again: its hardware and its names. The guests have nothing to boot."""

import contextlib
import json
import xml.etree.ElementTree as ET

import libvirt
import pytest

from harness.drivers.hosts import Hosts, listed, listing, successor
from harness.drivers.libvirt_sandbox import LibvirtSandbox
from harness.drivers.sandbox import FLAVOR, new_id, replace, vif
from tests.drivers.contract import no_urge
from tests.drivers.libvirt.storage.stores import rename_disks
from wharfinger.common.guest.host_needs import trait_for
from wharfinger.common.model import Power
from wharfinger.common.properties import MACHINE_TYPE
from wharfinger.drivers.base import DriverError

pytestmark = pytest.mark.real

SMALL = replace(FLAVOR, memory_mb=64)
NOVA_NAME = "instance-0000002a"
OTHER_DEFAULTS = {"hw_machine_type": "x86_64=q35", "num_pcie_ports": 9}


@pytest.fixture(scope="module")
def shared_hosts(tmp_path_factory):
    with LibvirtSandbox(tmp_path_factory.mktemp("record")) as sandbox, contextlib.ExitStack() as stack:
        yield Hosts(sandbox, stack)


def spec_of(sandbox, properties=None, **fields):
    return sandbox.spec(
        **{"flavor": SMALL, "image": replace(sandbox.blank_image, properties=properties or {})} | fields
    )


def recorded(sandbox, guest, **changes):
    """The guest's hardware record, with these fields changed."""
    record = sandbox.driver.hardware_record(guest)
    return replace(record, data=json.dumps(json.loads(record.data) | changes).encode())


def built(sandbox, guest):
    domain = ET.fromstring(sandbox.domain(guest).XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE))
    return {
        "name": domain.findtext("name").replace(guest.server_id, "ID"),
        "type": domain.find("os/type").get("machine"),
        "ports": len(domain.findall("devices/controller[@model='pcie-root-port']")),
        "cpu": (domain.find("cpu").get("mode"), domain.findtext("cpu/model")),
        "topology": tuple(int(domain.find("cpu/topology").get(level)) for level in ("sockets", "cores")),
        "memory": domain.findtext("memory"),
        "buses": [target.get("bus") for target in domain.iterfind("devices/disk/target")],
        "video": domain.find("devices/video/model").get("type"),
    }


def old_version(sandbox, family):
    offered = ET.fromstring(sandbox.connect().getCapabilities()).iterfind("guest/arch[@name='x86_64']/machine")
    versions = {each.text for each in offered if each.text.startswith(family)}
    return sorted(versions, key=lambda name: [int(part) for part in name.removeprefix(family).split(".")])[-2]


def edit_record(sandbox, guest, edit):
    (path,) = sandbox.folder.glob(f"state/libvirt-guests/*_{guest.claim_id}.json")
    record = json.loads(path.read_text())
    edit(record)
    path.write_text(json.dumps(record))


def test_a_host_with_other_defaults_builds_the_recorded_machine(sandbox):
    first = sandbox.spawn(spec_of(sandbox))
    version = old_version(sandbox, "pc-i440fx-")
    record = recorded(sandbox, first, machine_type=version, disk_bus="sata", video_model="cirrus")
    expected = built(sandbox, first) | {"type": version, "buses": ["sata", "ide"], "video": "cirrus"}
    sandbox.destroy_all()
    with sandbox.configured(**OTHER_DEFAULTS):
        evacuated = successor(first, shared=False)
        sandbox.driver.rebuild(
            evacuated, sandbox.node_id, spec_of(sandbox, hardware=record), keep_disks=False, start=True
        )
        assert built(sandbox, evacuated) == expected
        assert (
            built(sandbox, sandbox.spawn(spec_of(sandbox, hardware=sandbox.driver.hardware_record(evacuated))))
            == expected
        )
        assert "q35" in built(sandbox, sandbox.spawn(spec_of(sandbox)))["type"]


def test_a_host_that_lacks_the_recorded_version_evacuates_to_its_newest_of_that_type(sandbox):
    with sandbox.configured(**OTHER_DEFAULTS):
        first = sandbox.spawn(spec_of(sandbox))
    newest = built(sandbox, first)["type"]
    assert sandbox.driver.hardware_record(first).machine_type == newest
    assert trait_for(MACHINE_TYPE, newest) in sandbox.driver.nodes()[0].traits
    spec = spec_of(sandbox, hardware=recorded(sandbox, first, machine_type="pc-q35-99.0"))
    sandbox.destroy_all()
    sandbox.driver.rebuild(first, sandbox.node_id, spec, keep_disks=False, start=True)
    assert built(sandbox, first)["type"] == newest


def test_a_rebuild_or_resize_chooses_again_only_what_the_new_image_or_flavor_changes(sandbox):
    with sandbox.configured(**OTHER_DEFAULTS):
        guest = sandbox.spawn(spec_of(sandbox, {"hw_disk_bus": "sata", "hw_video_model": "cirrus"}))
    before, properties = built(sandbox, guest), {"hw_video_model": "cirrus"}
    assert before["ports"] == 9
    sandbox.driver.rebuild(guest, sandbox.node_id, spec_of(sandbox, properties), keep_disks=False, start=True)
    assert built(sandbox, guest) == (before := before | {"buses": ["virtio", "scsi"]})

    resized, offer = successor(guest, shared=True), sandbox.driver.send(guest, 0)
    spec = spec_of(sandbox, properties, flavor=replace(SMALL, vcpus=2), hardware=sandbox.driver.hardware_record(guest))
    sandbox.driver.receive(resized, sandbox.node_id, spec, offer, copy_disks=False)
    sandbox.driver.power_on(resized)
    assert built(sandbox, resized) == before | {"topology": (2, 1)}

    sandbox.driver.destroy(guest, shared_disks=False)
    sandbox.driver.rebuild(
        resized, sandbox.node_id, spec_of(sandbox, {"hw_machine_type": "pc"}), keep_disks=False, start=True
    )
    assert "i440fx" in built(sandbox, resized)["type"]


def test_a_guest_gets_the_default_machine_type_if_its_own_cannot_have_what_the_image_asks_for(sandbox):
    with sandbox.configured(**OTHER_DEFAULTS):
        guest = sandbox.spawn(spec_of(sandbox))
    sandbox.driver.rebuild(
        guest, sandbox.node_id, spec_of(sandbox, {"hw_disk_bus": "ide"}), keep_disks=False, start=True
    )
    found = built(sandbox, guest)
    assert ("i440fx" in found["type"], found["buses"], found["ports"]) == (True, ["ide", "ide"], 0)


def test_a_host_takes_from_a_record_only_what_it_could_have_chosen_itself(sandbox):
    honest = sandbox.spawn(spec_of(sandbox))
    forged = {
        "machine_type": "pc,accel=other",
        "cpu": {"mode": "host-passthrough"},
        "topology": {"sockets": -1, "cores": -1, "threads": 1},
        "vcpus": 8,
        "memory_mb": 4096,
        "pcie_ports": 10**9,
        "user_network": False,
        **dict.fromkeys(("disk_bus", "cdrom_bus", "scsi_model", "nic_model", "video_model", "input_bus"), "a,file=b"),
    }
    valid = recorded(sandbox, honest, disk_bus="sata")
    sandbox.connect().defineXML(
        "<domain type='qemu'><name>taken</name><memory>16384</memory><os><type>hvm</type></os></domain>"
    )
    records = [
        *(
            recorded(sandbox, honest, **forged, domain_name=name)
            for name in ("../x", "taken", f"wharfinger-{new_id()}")
        ),
        replace(valid, data=b"{\xff"),
        replace(valid, version=2),
        replace(valid, driver="hyperv"),
    ]
    for record in records:
        guest = sandbox.spawn(spec_of(sandbox, hardware=record, vifs=(vif(),)))
        assert built(sandbox, guest) == built(sandbox, honest), record
        sandbox.driver.destroy(guest, shared_disks=True)
    sandbox.connect().lookupByName("taken").undefine()


def test_a_guest_of_the_release_keeps_its_names_and_its_machine_version(sandbox):
    guest, version = sandbox.spawn(spec_of(sandbox)), old_version(sandbox, "pc-i440fx-")
    expected = built(sandbox, guest) | {"type": version}

    def as_released(record):
        del record["files"], record["machine"]["domain_name"], record["machine"]["requested"]
        record["machine"]["machine_type"] = version

    edit_record(sandbox, guest, as_released)
    sandbox.driver.reboot(guest, 0)
    assert built(sandbox, guest) == expected
    assert built(sandbox, sandbox.spawn(spec_of(sandbox, hardware=sandbox.driver.hardware_record(guest)))) == expected
    sandbox.driver.destroy(guest, shared_disks=True)
    assert not sandbox.traces(guest)


def with_other_names(sandbox, spec):
    """A running guest with the domain name and the paths that Nova would give it, and a mark on its disk."""
    guest = sandbox.spawn(spec)
    sandbox.driver.power_off(guest, 0)
    sandbox.write(guest, b"adopted")
    sandbox.domain(guest).undefine()
    rename_disks(sandbox.instances, guest)

    def rename(record):
        record["machine"]["domain_name"], files = NOVA_NAME, record["files"]
        for part in files["parts"]:
            old, name = sandbox.instances / part["location"], {"config": "disk.config"}.get(part["name"], part["name"])
            part["location"] = f"{guest.server_id}/{name}"
            if old.exists():
                old.rename(sandbox.instances / part["location"])
        folder = (sandbox.instances / files["folder"]).rename(sandbox.instances / f"{guest.server_id}.work").name
        for part in files["rescue_parts"]:
            part["location"] = part["location"].replace(files["folder"], folder)
        files["folder"] = folder

    edit_record(sandbox, guest, rename)
    sandbox.driver.power_on(guest)
    return guest


def files_in_use(sandbox, guest):
    domain = ET.fromstring(sandbox.domain(guest).XMLDesc())
    elements = [*domain.iterfind("devices/disk/source"), *domain.iterfind("devices/serial/log")]
    return [each.get("file").removeprefix(f"{sandbox.instances}/{guest.server_id}") for each in elements]


def test_a_guest_with_other_names_runs_from_them_and_is_removed_with_them(sandbox):
    spec = spec_of(sandbox, vifs=(vif(),))
    guest = with_other_names(sandbox, spec)
    sandbox.driver.suspend(guest)
    sandbox.driver.power_on(guest)
    assert (sandbox.domain(guest).name(), files_in_use(sandbox, guest)) == (
        NOVA_NAME,
        ["/disk", "/disk.config", "/console"],
    )
    sandbox.driver.rescue(guest, sandbox.blank_image, spec, 0)
    assert files_in_use(sandbox, guest) == [".work/rescue.qcow2", "/disk", ".work/rescue.iso", "/console"]
    (sandbox.instances / guest.server_id / "console.0").write_text("rotated")
    assert sandbox.driver.console_log(guest, 100).startswith("rotated")
    sandbox.driver.destroy(guest, shared_disks=True)
    assert not sandbox.traces(guest)


@pytest.mark.parametrize(("where", "has_record"), [("apart", True), ("shared", False)])
def test_a_guest_with_other_names_migrates_live_and_boots_again(hosts, sandbox, where, has_record):
    there, copies = hosts.other(where)
    spec = spec_of(sandbox, no_config_drive=not has_record)
    old = with_other_names(sandbox, spec)
    new, spec = (
        successor(old, shared=not copies),
        replace(spec, hardware=recorded(sandbox, old) if has_record else None),
    )
    offer = there.driver.listen(new, there.node_id, spec, copy_disks=copies)
    sandbox.driver.send_live(old, offer, copy_disks=copies, urge=no_urge)
    sandbox.driver.destroy(old, shared_disks=copies)
    there.driver.reboot(new, 0)
    assert there.domain(new).name() == NOVA_NAME
    there.driver.power_off(new, 0)
    assert there.read(new) == b"adopted"
    there.driver.destroy(new, shared_disks=True)
    assert (sandbox.traces(old), there.traces(new)) == ([], [])


def test_a_late_live_migration_is_kept_out_whatever_the_name_of_the_guest(hosts, sandbox, caplog):
    there, copies = hosts.other("apart")
    spec = spec_of(sandbox, no_config_drive=True)
    old = with_other_names(sandbox, spec)
    new = successor(old, shared=False)
    offer = there.driver.listen(new, there.node_id, spec, copy_disks=copies)
    with pytest.MonkeyPatch.context() as patch:
        # As if the source's calls had passed the relay just before it was closed.
        for closing in ("close_relay", "withdraw"):
            patch.setattr(there.driver.disks, closing, lambda guest: None)
        for _ in range(2):
            there.driver.stop_listening(new)
    with pytest.raises(DriverError, match="could not migrate"):
        sandbox.driver.send_live(old, offer, copy_disks=copies, urge=no_urge)
    assert "already defined" in caplog.text
    assert (listed(sandbox), listed(there)) == ([listing(old, Power.RUNNING)], [listing(new, Power.ABSENT)])
    there.driver.destroy(new, shared_disks=True)
    assert there.connect().listAllDomains() == []
