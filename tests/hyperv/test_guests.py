"""What the Hyper-V driver makes on its host, beyond the contract."""

import contextlib
import dataclasses
import json
import os
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.drivers.beds import FLAVOR, new_guest, new_id, replace, vif
from harness.drivers.hosts import listed, listing
from tests.drivers.contract import marked
from tests.hyperv.bed import HypervWindowsBed
from tests.hyperv.stand_in import SWITCH
from wharfinger.common.model import Power
from wharfinger.drivers.base import DriverError, Guest, UnfitRequest
from wharfinger.drivers.hyperv import files

pytestmark = pytest.mark.real

GIB = 2**30
VHDX_FILE_PARAMETERS = uuid.UUID("caa16737-fa36-4d43-b3b6-33f0aa44e76b").bytes_le


def spec_with(bed, properties=None, extra_specs=None, **flavor):
    image = replace(bed.blank_image, properties=properties or {})
    return bed.spec(image=image, flavor=replace(FLAVOR, extra_specs=extra_specs or {}, **flavor))


def converted(bed, qemu_format, *options):
    (raw := bed.folder / "raw").write_bytes(b"from the image".ljust(3 * 2**20, b"\0"))
    subprocess.run(["qemu-img", "convert", "-O", qemu_format, *options, raw, bed.folder / "image"], check=True)
    return bytearray((bed.folder / "image").read_bytes())


def images_on(bed):
    return list(bed.machine.root.glob("images/*.vhdx"))


def test_the_node_has_the_hosts_size_and_version(bed):
    (node,) = bed.driver.nodes()
    assert {name: row.total for name, row in node.inventory.items()} == {"VCPU": 16, "MEMORY_MB": 65536, "DISK_GB": 500}
    assert (node.hypervisor_type, node.hypervisor_version) == ("hyperv", 100020348)
    assert {"CUSTOM_MACHINE_HYPERV_GEN2", "COMPUTE_FIRMWARE_UEFI", "COMPUTE_STORAGE_BUS_IDE"} < set(node.traits)


def test_a_guest_has_its_flavor_a_differencing_disk_its_ports_and_a_config_drive(bed):
    name = "\"'; Remove-VM * $(throw 1) `n é 漢"
    ports = (vif(), replace(vif("fa:16:3e:00:00:02"), vif_type="hyperv"))
    flavor = replace(FLAVOR, vcpus=3, root_gb=5, ephemeral_gb=2)
    guest = bed.spawn(bed.spec(name=name, flavor=flavor, vifs=ports, user_data=b"#!secret"))
    vm = bed.vm(guest)
    assert (vm["Generation"], vm["BootsFrom"], vm["ProcessorCount"], vm["MemoryStartup"]) == (1, "IDE", 3, 256 * 2**20)
    assert name in vm["Notes"]
    disks = [(disk["Size"], disk["ParentPath"]) for disk in bed.machine.disks(vm)]
    assert disks == [(5 * GIB, str(*images_on(bed))), (2 * GIB, "")]
    assert vm["Adapters"] == [
        {"Name": ports[0].port_id, "MacAddress": "FA163E000001", "SwitchName": SWITCH},
        {"Name": ports[1].port_id, "MacAddress": "FA163E000002", "SwitchName": None},
    ]
    extract = ["-osirrox", "on", "-indev", vm["Dvds"][0]["Path"], "-extract", "/openstack/latest", bed.folder / "cd"]
    subprocess.run(["xorriso", *extract], check=True, capture_output=True)
    assert json.loads((bed.folder / "cd" / "meta_data.json").read_text())["name"] == name
    assert (bed.folder / "cd" / "user_data").read_bytes() == b"#!secret"
    assert not list((bed.folder / "state" / "hyperv").iterdir())
    facts = bed.driver.diagnostics(guest)
    assert (facts.memory_mb, len(facts.cpus), len(facts.disks)) == (256, 3, 2)
    assert [nic.mac for nic in facts.nics] == [port.mac for port in ports]


@pytest.mark.parametrize("properties", [{"hw_firmware_type": " UEFI"}, {"hw_machine_type": "hyperv-gen2"}])
def test_generation_2_boots_from_its_root_disk_without_secure_boot(bed, properties):
    vm = bed.vm(bed.spawn(spec_with(bed, properties, ephemeral_gb=1)))
    assert (vm["Generation"], vm["SecureBoot"], Path(vm["BootsFrom"]).name) == (2, False, "root.vhdx")
    assert Path(vm["Dvds"][0]["Path"]).name == "config.iso"


def test_a_guest_whose_ports_do_not_work_yet_is_held_paused(bed):
    guest = new_guest()
    for _ in range(2):
        bed.spawn(bed.spec(start_paused=True), guest)
        assert bed.driver.power(guest) is Power.PAUSED
    bed.driver.power_on(guest)
    assert bed.driver.power(guest) is Power.RUNNING


def test_what_is_not_built_is_refused_before_anything_is_made(bed):
    for spec, complaint in [
        (spec_with(bed, swap_mb=512), "swap"),
        (spec_with(bed, memory_mb=255), "even number"),
        (spec_with(bed, extra_specs={"hw:cpu_policy": "dedicated"}), "hw:cpu_policy=dedicated"),
        (spec_with(bed, {"hw_disk_bus": "virtio"}), "hw_disk_bus=virtio"),
        (spec_with(bed, {"os_secure_boot": "required"}), "os_secure_boot"),
        (spec_with(bed, {"hw_machine_type": "hyperv-gen1", "hw_firmware_type": "uefi"}), "hw_machine_type"),
        (bed.spec(vifs=(vif(),) * 9), "at most 8"),
        (bed.spec(vifs=(replace(vif(), vif_type="hw_veb"),)), "hw_veb"),
    ]:
        with pytest.raises(DriverError, match=complaint):
            bed.spawn(spec)
    (bed.machine.folder / "switches" / SWITCH).unlink()
    with pytest.raises(DriverError, match="virtual switch"):
        bed.spawn(bed.spec(vifs=(vif(),)))
    assert listed(bed) == []


def test_an_image_of_each_format_boots_with_its_data(bed):
    for disk_format, qemu_format in [("vhdx", "vhdx"), ("vhd", "vpc"), ("qcow2", "qcow2")]:
        guest = bed.spawn(bed.spec(image=bed.images.add(bytes(converted(bed, qemu_format)), disk_format)))
        assert bed.read(guest) == b"from the image"


def test_a_bad_image_never_reaches_the_host_and_a_rebuild_from_it_keeps_the_old_disk(bed):
    vhd, vhdx = converted(bed, "vpc"), converted(bed, "vhdx")
    # The type, and the checksum that goes with it.
    vhd[63], vhd[64:68] = 4, (int.from_bytes(vhd[64:68]) - 1).to_bytes(4)
    # The flag HasParent, in the item that this entry of the metadata table points to.
    entry = vhdx.index(VHDX_FILE_PARAMETERS)
    vhdx[vhdx.index(b"metadata") + int.from_bytes(vhdx[entry + 16 : entry + 20], "little") + 4] |= 2
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", large := bed.folder / "large", "2G"], check=True)
    guest = marked(bed, b"kept")
    for image, complaint in [
        (bed.images.add(bytes(vhd), "vhd"), "differencing"),
        (bed.images.add(bytes(vhdx), "vhdx"), "another file"),
        (bed.images.add(bytes(converted(bed, "qcow2")), "vhdx"), "its content is qcow2"),
        (bed.images.add(b"x", "vmdk"), "this one is vmdk"),
        (replace(bed.images.add(b"x"), hash_value="0"), "checksum"),
        (bed.images.add(large.read_bytes(), "qcow2"), "too small"),
    ]:
        with pytest.raises(DriverError, match=complaint):
            bed.driver.rebuild(guest, bed.node_id, bed.spec(image=image), keep_disks=False, start=True)
    assert (bed.read(guest), len(images_on(bed))) == (b"kept", 1)


def test_an_image_is_sent_once_and_pruned_only_after_a_day_without_guests(bed):
    def images_after_two_days():
        for path in bed.machine.root.glob("images/*"):
            os.utime(path, (then := path.stat().st_mtime - 2 * 24 * 3600, then))
        bed.restart_daemon()
        bed.driver.guests()
        return len(images_on(bed))

    with ThreadPoolExecutor(3) as pool:
        guests = list(pool.map(lambda _: bed.spawn(), range(3)))
    assert bed.images.downloads == [bed.blank_image.id]
    assert images_after_two_days() == 1
    for guest in guests:
        bed.driver.destroy(guest, shared_disks=False)
    bed.restart_daemon()
    assert (bed.driver.guests(), len(images_on(bed))) == ([], 1)
    assert images_after_two_days() == 0


def test_a_file_that_is_damaged_on_its_way_never_gets_its_name(bed):
    def chunks():
        yield b"first"
        (bed.folder / "file.partial").write_bytes(b"worst")
        yield b"second"

    with pytest.raises(DriverError, match="damaged"):
        files.send(bed.host, (str(bed.folder), "file"), chunks())
    assert not (bed.folder / "file").exists()
    (bed.folder / "file").write_bytes(bytes(files.CHUNK_BYTES + 1))
    fetched = files.fetch(bed.host, (str(bed.folder), "file"))
    next(fetched)
    (bed.folder / "file").write_bytes(b"x" * (files.CHUNK_BYTES + 1))
    with pytest.raises(DriverError, match="damaged"):
        next(fetched)


def test_the_sending_of_an_image_gives_way_to_a_newer_order(bed):
    bed.driver.context = dataclasses.replace(bed.driver.context, superseded=lambda guest: True)
    with pytest.raises(DriverError, match="newer order interrupted"):
        bed.spawn()
    assert not images_on(bed)


def test_a_spawn_that_fails_at_any_cmdlet_is_finished_by_its_repeat(bed, caplog):
    guest, spec = new_guest(), bed.spec(vifs=(vif(),))
    for cmdlet in ("New-VHD", "Resize-VHD", "New-VM", "Add-VMHardDiskDrive", "Add-VMNetworkAdapter", "Start-VM"):
        with bed.machine.switched(f"fail/{cmdlet}"), pytest.raises(DriverError) as failure:
            bed.spawn(spec, guest)
        assert f"{cmdlet} was told to fail" in caplog.text
        assert "host1" not in str(failure.value)
        assert listed(bed) == [listing(guest, Power.STOPPED)]
    bed.spawn(spec, guest)
    vm = bed.machine.vm(guest.server_id)
    assert (vm["State"], len(vm["Drives"]), len(vm["Adapters"])) == ("Running", 1, 1)


def test_a_guest_that_heeds_the_request_shuts_down_and_is_not_turned_off(bed):
    guest = bed.spawn(bed.bootable_spec())
    with bed.machine.switched("fail/Stop-VM"):
        bed.driver.power_off(guest, 600)
    assert bed.driver.power(guest) is Power.STOPPED


def test_a_guest_that_stopped_by_itself_has_not_lost_power_at_the_next_boot(bed):
    guest = bed.spawn()
    bed.machine.change(bed.vm(guest), State="Off")
    assert listed(bed) == [listing(guest, Power.STOPPED)]
    bed.cut_power()
    assert listed(bed) == [listing(guest, Power.STOPPED)]


def test_a_snapshot_that_fails_leaves_no_checkpoint_or_file(bed):
    def refuse(image_id, data, disk_format):
        raise LookupError(image_id)

    guest = bed.spawn()
    before = bed.vm(guest), bed.traces(guest)
    with bed.machine.switched("fail/Convert-VHD"), pytest.raises(DriverError, match="could not take a snapshot"):
        bed.driver.snapshot(guest, new_id())
    bed.images.upload = refuse
    with pytest.raises(DriverError, match="no longer has image"):
        bed.driver.snapshot(guest, new_id())
    assert (bed.vm(guest), set(bed.traces(guest))) == (before[0], set(before[1]))


def test_the_guests_of_another_folder_are_foreign(bed):
    guest = bed.spawn()
    other = bed.make_driver(hyperv={"path": bed.machine.folder / "elsewhere"})
    other.destroy(guest, shared_disks=True)
    assert other.guests() == [Guest(server_id=guest.server_id, claim_id=None, power=Power.RUNNING)]
    other.close()


def test_the_bed_for_real_hosts_reads_its_config_file_and_refuses_a_host_that_is_in_use(bed, monkeypatch):
    lines = [f"{name} = {value}" for name, value in bed.machine.options().items()]
    (bed.folder / "host.conf").write_text("\r\n".join(["[hyperv]", *lines]), encoding="utf-8-sig")
    monkeypatch.setenv("WHARFINGER_HYPERV_HOSTS", str(bed.folder / "host.conf"))
    with HypervWindowsBed(bed.folder) as configured:
        assert bed.vm(configured.spawn())["State"] == "Running"
    with pytest.raises(pytest.fail.Exception, match="empty host"), HypervWindowsBed(bed.folder):
        pass


def test_only_the_networks_that_the_operator_named_share_the_switch(bed):
    ours, theirs = (replace(vif(), vif_type="ovs", network_id=new_id()) for _ in range(2))
    guest = new_guest()
    with contextlib.closing(bed.make_driver(hyperv={"vswitch_networks": ours.network_id})) as driver:
        with pytest.raises(UnfitRequest, match=f"cannot keep network {theirs.network_id} apart"):
            driver.spawn(guest, bed.node_id, bed.spec(vifs=(theirs,)))
        assert not bed.machine.vms()
        driver.spawn(guest, bed.node_id, bed.spec(vifs=(ours,)))
    assert len(bed.machine.vms()) == 1


def test_automatic_checkpoints_are_off_but_server_2016_is_not_told(bed):
    with bed.machine.switched("server-2016"):
        guests = [bed.spawn()]
    guests.append(bed.spawn())
    assert [bed.machine.vm(each.server_id).get("AutomaticCheckpointsEnabled") for each in guests] == [None, False]


def test_a_guest_that_wants_no_config_drive_has_an_empty_dvd_drive(bed):
    guest = bed.spawn(bed.spec(no_config_drive=True))
    assert not bed.machine.vm(guest.server_id)["Dvds"][0]["Path"]
    assert not bed.driver.diagnostics(guest).config_drive
