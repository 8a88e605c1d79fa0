"""What a libvirt guest keeps when it is created again: its hardware and its names. The guests have nothing to boot."""

import contextlib
import json
import xml.etree.ElementTree as ET

import libvirt
import pytest

from harness.drivers.beds import FLAVOR, new_id, replace, vif
from harness.drivers.hosts import Hosts, listed, listing, successor
from harness.drivers.libvirt_bed import LibvirtBed
from tests.drivers.contract import no_urge
from tests.drivers.libvirt.storage.stores import rename_disks
from wharfinger.common.model import Power
from wharfinger.drivers.base import DriverError

pytestmark = pytest.mark.real

SMALL = replace(FLAVOR, memory_mb=64)
NOVA_NAME = "instance-0000002a"
OTHER_DEFAULTS = {"hw_machine_type": "x86_64=q35", "num_pcie_ports": 9}


@pytest.fixture(scope="module")
def shared_hosts(tmp_path_factory):
    with LibvirtBed(tmp_path_factory.mktemp("record")) as bed, contextlib.ExitStack() as stack:
        yield Hosts(bed, stack)


def spec_of(bed, properties=None, **fields):
    return bed.spec(**{"flavor": SMALL, "image": replace(bed.blank_image, properties=properties or {})} | fields)


def recorded(bed, guest, **changes):
    """The guest's hardware record, with these fields changed."""
    record = bed.driver.hardware_record(guest)
    return replace(record, data=json.dumps(json.loads(record.data) | changes).encode())


def built(bed, guest):
    domain = ET.fromstring(bed.domain(guest).XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE))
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


def old_version(bed, family):
    offered = ET.fromstring(bed.connect().getCapabilities()).iterfind("guest/arch[@name='x86_64']/machine")
    versions = {each.text for each in offered if each.text.startswith(family)}
    return sorted(versions, key=lambda name: [int(part) for part in name.removeprefix(family).split(".")])[-2]


def edit_record(bed, guest, edit):
    (path,) = bed.folder.glob(f"state/libvirt-guests/*_{guest.claim_id}.json")
    record = json.loads(path.read_text())
    edit(record)
    path.write_text(json.dumps(record))


def test_a_host_with_other_defaults_builds_the_recorded_machine(bed):
    first = bed.spawn(spec_of(bed))
    version = old_version(bed, "pc-i440fx-")
    record = recorded(bed, first, machine_type=version, disk_bus="sata", video_model="cirrus")
    expected = built(bed, first) | {"type": version, "buses": ["sata", "ide"], "video": "cirrus"}
    bed.destroy_all()
    with bed.configured(**OTHER_DEFAULTS):
        evacuated = successor(first, shared=False)
        bed.driver.rebuild(evacuated, bed.node_id, spec_of(bed, hardware=record), keep_disks=False, start=True)
        assert built(bed, evacuated) == expected
        assert built(bed, bed.spawn(spec_of(bed, hardware=bed.driver.hardware_record(evacuated)))) == expected
        assert "q35" in built(bed, bed.spawn(spec_of(bed)))["type"]


def test_a_rebuild_or_resize_chooses_again_only_what_the_new_image_or_flavor_changes(bed):
    with bed.configured(**OTHER_DEFAULTS):
        guest = bed.spawn(spec_of(bed, {"hw_disk_bus": "sata", "hw_video_model": "cirrus"}))
    before, properties = built(bed, guest), {"hw_video_model": "cirrus"}
    assert before["ports"] == 9
    bed.driver.rebuild(guest, bed.node_id, spec_of(bed, properties), keep_disks=False, start=True)
    assert built(bed, guest) == (before := before | {"buses": ["virtio", "scsi"]})

    resized, offer = successor(guest, shared=True), bed.driver.send(guest, 0)
    spec = spec_of(bed, properties, flavor=replace(SMALL, vcpus=2), hardware=bed.driver.hardware_record(guest))
    bed.driver.receive(resized, bed.node_id, spec, offer, copy_disks=False)
    bed.driver.power_on(resized)
    assert built(bed, resized) == before | {"topology": (2, 1)}

    bed.driver.destroy(guest, shared_disks=False)
    bed.driver.rebuild(resized, bed.node_id, spec_of(bed, {"hw_machine_type": "pc"}), keep_disks=False, start=True)
    assert "i440fx" in built(bed, resized)["type"]


def test_a_host_takes_from_a_record_only_what_it_could_have_chosen_itself(bed):
    honest = bed.spawn(spec_of(bed))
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
    valid = recorded(bed, honest, disk_bus="sata")
    bed.connect().defineXML(
        "<domain type='qemu'><name>taken</name><memory>16384</memory><os><type>hvm</type></os></domain>"
    )
    records = [
        *(recorded(bed, honest, **forged, domain_name=name) for name in ("../x", "taken", f"wharfinger-{new_id()}")),
        replace(valid, data=b"{\xff"),
        replace(valid, version=2),
        replace(valid, driver="hyperv"),
    ]
    for record in records:
        guest = bed.spawn(spec_of(bed, hardware=record, vifs=(vif(),)))
        assert built(bed, guest) == built(bed, honest), record
        bed.driver.destroy(guest, shared_disks=True)
    bed.connect().lookupByName("taken").undefine()


def test_a_guest_of_the_release_keeps_its_names_and_its_machine_version(bed):
    guest, version = bed.spawn(spec_of(bed)), old_version(bed, "pc-i440fx-")
    expected = built(bed, guest) | {"type": version}

    def as_released(record):
        del record["files"], record["machine"]["domain_name"], record["machine"]["requested"]
        record["machine"]["machine_type"] = version

    edit_record(bed, guest, as_released)
    bed.driver.reboot(guest, 0)
    assert built(bed, guest) == expected
    assert built(bed, bed.spawn(spec_of(bed, hardware=bed.driver.hardware_record(guest)))) == expected
    bed.driver.destroy(guest, shared_disks=True)
    assert not bed.traces(guest)


def with_other_names(bed, spec):
    """A running guest with the domain name and the paths that Nova would give it, and a mark on its disk."""
    guest = bed.spawn(spec)
    bed.driver.power_off(guest, 0)
    bed.write(guest, b"adopted")
    bed.domain(guest).undefine()
    rename_disks(bed.instances, guest)

    def rename(record):
        record["machine"]["domain_name"], files = NOVA_NAME, record["files"]
        for part in files["parts"]:
            old, name = bed.instances / part["location"], {"config": "disk.config"}.get(part["name"], part["name"])
            part["location"] = f"{guest.server_id}/{name}"
            if old.exists():
                old.rename(bed.instances / part["location"])
        folder = (bed.instances / files["folder"]).rename(bed.instances / f"{guest.server_id}.work").name
        for part in files["rescue_parts"]:
            part["location"] = part["location"].replace(files["folder"], folder)
        files["folder"] = folder

    edit_record(bed, guest, rename)
    bed.driver.power_on(guest)
    return guest


def files_in_use(bed, guest):
    domain = ET.fromstring(bed.domain(guest).XMLDesc())
    elements = [*domain.iterfind("devices/disk/source"), *domain.iterfind("devices/serial/log")]
    return [each.get("file").removeprefix(f"{bed.instances}/{guest.server_id}") for each in elements]


def test_a_guest_with_other_names_runs_from_them_and_is_removed_with_them(bed):
    spec = spec_of(bed, vifs=(vif(),))
    guest = with_other_names(bed, spec)
    bed.driver.suspend(guest)
    bed.driver.power_on(guest)
    assert (bed.domain(guest).name(), files_in_use(bed, guest)) == (NOVA_NAME, ["/disk", "/disk.config", "/console"])
    bed.driver.rescue(guest, bed.blank_image, spec, 0)
    assert files_in_use(bed, guest) == [".work/rescue.qcow2", "/disk", ".work/rescue.iso", "/console"]
    (bed.instances / guest.server_id / "console.0").write_text("rotated")
    assert bed.driver.console_log(guest, 100).startswith("rotated")
    bed.driver.destroy(guest, shared_disks=True)
    assert not bed.traces(guest)


@pytest.mark.parametrize(("where", "has_record"), [("apart", True), ("shared", False)])
def test_a_guest_with_other_names_migrates_live_and_boots_again(hosts, bed, where, has_record):
    there, copies = hosts.other(where)
    spec = spec_of(bed, no_config_drive=not has_record)
    old = with_other_names(bed, spec)
    new, spec = successor(old, shared=not copies), replace(spec, hardware=recorded(bed, old) if has_record else None)
    offer = there.driver.listen(new, there.node_id, spec, copy_disks=copies)
    bed.driver.send_live(old, offer, copy_disks=copies, urge=no_urge)
    bed.driver.destroy(old, shared_disks=copies)
    there.driver.reboot(new, 0)
    assert there.domain(new).name() == NOVA_NAME
    there.driver.power_off(new, 0)
    assert there.read(new) == b"adopted"
    there.driver.destroy(new, shared_disks=True)
    assert (bed.traces(old), there.traces(new)) == ([], [])


def test_a_late_live_migration_is_kept_out_whatever_the_name_of_the_guest(hosts, bed, caplog):
    there, copies = hosts.other("apart")
    spec = spec_of(bed, no_config_drive=True)
    old = with_other_names(bed, spec)
    new = successor(old, shared=False)
    offer = there.driver.listen(new, there.node_id, spec, copy_disks=copies)
    for _ in range(2):
        there.driver.stop_listening(new)
    with pytest.raises(DriverError, match="could not migrate"):
        bed.driver.send_live(old, offer, copy_disks=copies, urge=no_urge)
    assert "already defined" in caplog.text
    assert (listed(bed), listed(there)) == ([listing(old, Power.RUNNING)], [listing(new, Power.ABSENT)])
    there.driver.destroy(new, shared_disks=True)
    assert there.connect().listAllDomains() == []
