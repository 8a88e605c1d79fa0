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

from harness.drivers.hosts import listed, listing
from harness.drivers.sandbox import FLAVOR, new_guest, new_id, replace, vif
from tests.drivers.contract import marked
from tests.hyperv.sandbox import HypervWindowsSandbox
from tests.hyperv.stand_in import SWITCH
from wharfinger.common.model import Power
from wharfinger.drivers.base import DriverError, Guest, UnfitRequest
from wharfinger.drivers.hyperv import files

pytestmark = pytest.mark.real

GIB = 2**30
VHDX_FILE_PARAMETERS = uuid.UUID("caa16737-fa36-4d43-b3b6-33f0aa44e76b").bytes_le


def spec_with(sandbox, properties=None, extra_specs=None, **flavor):
    image = replace(sandbox.blank_image, properties=properties or {})
    return sandbox.spec(image=image, flavor=replace(FLAVOR, extra_specs=extra_specs or {}, **flavor))


def converted(sandbox, qemu_format, *options):
    (raw := sandbox.folder / "raw").write_bytes(b"from the image".ljust(3 * 2**20, b"\0"))
    subprocess.run(["qemu-img", "convert", "-O", qemu_format, *options, raw, sandbox.folder / "image"], check=True)
    return bytearray((sandbox.folder / "image").read_bytes())


def images_on(sandbox):
    return list(sandbox.machine.root.glob("images/*.vhdx"))


def test_the_node_has_the_hosts_size_and_version(sandbox):
    (node,) = sandbox.driver.nodes()
    assert {name: row.total for name, row in node.inventory.items()} == {"VCPU": 16, "MEMORY_MB": 65536, "DISK_GB": 500}
    assert (node.hypervisor_type, node.hypervisor_version) == ("hyperv", 100020348)
    assert {"CUSTOM_MACHINE_HYPERV_GEN2", "COMPUTE_FIRMWARE_UEFI", "COMPUTE_STORAGE_BUS_IDE"} < set(node.traits)


def test_a_guest_has_its_flavor_a_differencing_disk_its_ports_and_a_config_drive(sandbox):
    name = "\"'; Remove-VM * $(throw 1) `n é 漢"
    ports = (vif(), replace(vif("fa:16:3e:00:00:02"), vif_type="hyperv"))
    flavor = replace(FLAVOR, vcpus=3, root_gb=5, ephemeral_gb=2)
    guest = sandbox.spawn(sandbox.spec(name=name, flavor=flavor, vifs=ports, user_data=b"#!secret"))
    vm = sandbox.vm(guest)
    assert (vm["Generation"], vm["BootsFrom"], vm["ProcessorCount"], vm["MemoryStartup"]) == (1, "IDE", 3, 256 * 2**20)
    assert name in vm["Notes"]
    disks = [(disk["Size"], disk["ParentPath"]) for disk in sandbox.machine.disks(vm)]
    assert disks == [(5 * GIB, str(*images_on(sandbox))), (2 * GIB, "")]
    assert vm["Adapters"] == [
        {"Name": ports[0].port_id, "MacAddress": "FA163E000001", "SwitchName": SWITCH},
        {"Name": ports[1].port_id, "MacAddress": "FA163E000002", "SwitchName": None},
    ]
    extract = [
        "-osirrox",
        "on",
        "-indev",
        vm["Dvds"][0]["Path"],
        "-extract",
        "/openstack/latest",
        sandbox.folder / "cd",
    ]
    subprocess.run(["xorriso", *extract], check=True, capture_output=True)
    assert json.loads((sandbox.folder / "cd" / "meta_data.json").read_text())["name"] == name
    assert (sandbox.folder / "cd" / "user_data").read_bytes() == b"#!secret"
    assert not list((sandbox.folder / "state" / "hyperv").iterdir())
    facts = sandbox.driver.diagnostics(guest)
    assert (facts.memory_mb, len(facts.cpus), len(facts.disks)) == (256, 3, 2)
    assert [nic.mac for nic in facts.nics] == [port.mac for port in ports]


@pytest.mark.parametrize("properties", [{"hw_firmware_type": " UEFI"}, {"hw_machine_type": "hyperv-gen2"}])
def test_generation_2_boots_from_its_root_disk_without_secure_boot(sandbox, properties):
    vm = sandbox.vm(sandbox.spawn(spec_with(sandbox, properties, ephemeral_gb=1)))
    assert (vm["Generation"], vm["SecureBoot"], Path(vm["BootsFrom"]).name) == (2, False, "root.vhdx")
    assert Path(vm["Dvds"][0]["Path"]).name == "config.iso"


def test_a_guest_whose_ports_do_not_work_yet_is_held_paused(sandbox):
    guest = new_guest()
    for _ in range(2):
        sandbox.spawn(sandbox.spec(start_paused=True), guest)
        assert sandbox.driver.power(guest) is Power.PAUSED
    sandbox.driver.power_on(guest)
    assert sandbox.driver.power(guest) is Power.RUNNING


def test_what_is_not_built_is_refused_before_anything_is_made(sandbox):
    for spec, complaint in [
        (spec_with(sandbox, swap_mb=512), "swap"),
        (spec_with(sandbox, memory_mb=255), "ram=255"),
        (spec_with(sandbox, extra_specs={"hw:cpu_policy": "dedicated"}), "hw:cpu_policy asks for pinned"),
        (spec_with(sandbox, {"hw_disk_bus": "virtio"}), "hw_disk_bus=virtio"),
        (spec_with(sandbox, {"os_secure_boot": "required"}), "os_secure_boot"),
        (spec_with(sandbox, {"hw_machine_type": "hyperv-gen1", "hw_firmware_type": "uefi"}), "hw_machine_type"),
        (sandbox.spec(vifs=(vif(),) * 9), "at most 8"),
        (sandbox.spec(vifs=(replace(vif(), vif_type="hw_veb"),)), "hw_veb"),
    ]:
        with pytest.raises(DriverError, match=complaint):
            sandbox.spawn(spec)
    (sandbox.machine.folder / "switches" / SWITCH).unlink()
    with pytest.raises(DriverError, match="virtual switch"):
        sandbox.spawn(sandbox.spec(vifs=(vif(),)))
    assert listed(sandbox) == []


def test_an_image_of_each_format_boots_with_its_data(sandbox):
    for disk_format, qemu_format in [("vhdx", "vhdx"), ("vhd", "vpc"), ("qcow2", "qcow2")]:
        guest = sandbox.spawn(
            sandbox.spec(image=sandbox.images.add(bytes(converted(sandbox, qemu_format)), disk_format))
        )
        assert sandbox.read(guest) == b"from the image"


def test_a_bad_image_never_reaches_the_host_and_a_rebuild_from_it_keeps_the_old_disk(sandbox):
    vhd, vhdx = converted(sandbox, "vpc"), converted(sandbox, "vhdx")
    # The type, and the checksum that goes with it.
    vhd[63], vhd[64:68] = 4, (int.from_bytes(vhd[64:68]) - 1).to_bytes(4)
    # The flag HasParent, in the item that this entry of the metadata table points to.
    entry = vhdx.index(VHDX_FILE_PARAMETERS)
    vhdx[vhdx.index(b"metadata") + int.from_bytes(vhdx[entry + 16 : entry + 20], "little") + 4] |= 2
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", large := sandbox.folder / "large", "2G"], check=True)
    guest = marked(sandbox, b"kept")
    for image, complaint in [
        (sandbox.images.add(bytes(vhd), "vhd"), "differencing"),
        (sandbox.images.add(bytes(vhdx), "vhdx"), "another file"),
        (sandbox.images.add(bytes(converted(sandbox, "qcow2")), "vhdx"), "its content is qcow2"),
        (sandbox.images.add(b"x", "vmdk"), "this one is vmdk"),
        (replace(sandbox.images.add(b"x"), hash_value="0"), "checksum"),
        (sandbox.images.add(large.read_bytes(), "qcow2"), "too small"),
    ]:
        with pytest.raises(DriverError, match=complaint):
            sandbox.driver.rebuild(guest, sandbox.node_id, sandbox.spec(image=image), keep_disks=False, start=True)
    assert (sandbox.read(guest), len(images_on(sandbox))) == (b"kept", 1)


def test_an_image_is_sent_once_and_pruned_only_after_a_day_without_guests(sandbox):
    def images_after_two_days():
        for path in sandbox.machine.root.glob("images/*"):
            os.utime(path, (then := path.stat().st_mtime - 2 * 24 * 3600, then))
        sandbox.restart_daemon()
        sandbox.driver.guests()
        return len(images_on(sandbox))

    with ThreadPoolExecutor(3) as pool:
        guests = list(pool.map(lambda _: sandbox.spawn(), range(3)))
    assert sandbox.images.downloads == [sandbox.blank_image.id]
    assert images_after_two_days() == 1
    for guest in guests:
        sandbox.driver.destroy(guest, shared_disks=False)
    sandbox.restart_daemon()
    assert (sandbox.driver.guests(), len(images_on(sandbox))) == ([], 1)
    assert images_after_two_days() == 0


def test_a_file_that_is_damaged_on_its_way_never_gets_its_name(sandbox):
    def chunks():
        yield b"first"
        (sandbox.folder / "file.partial").write_bytes(b"worst")
        yield b"second"

    with pytest.raises(DriverError, match="damaged"):
        files.send(sandbox.host, (str(sandbox.folder), "file"), chunks())
    assert not (sandbox.folder / "file").exists()
    (sandbox.folder / "file").write_bytes(bytes(files.CHUNK_BYTES + 1))
    fetched = files.fetch(sandbox.host, (str(sandbox.folder), "file"))
    next(fetched)
    (sandbox.folder / "file").write_bytes(b"x" * (files.CHUNK_BYTES + 1))
    with pytest.raises(DriverError, match="damaged"):
        next(fetched)


def test_the_sending_of_an_image_gives_way_to_a_newer_order(sandbox):
    sandbox.driver.context = dataclasses.replace(sandbox.driver.context, superseded=lambda guest: True)
    with pytest.raises(DriverError, match="newer order interrupted"):
        sandbox.spawn()
    assert not images_on(sandbox)


def test_a_spawn_that_fails_at_any_cmdlet_is_finished_by_its_repeat(sandbox, caplog):
    guest, spec = new_guest(), sandbox.spec(vifs=(vif(),))
    for cmdlet in ("New-VHD", "Resize-VHD", "New-VM", "Add-VMHardDiskDrive", "Add-VMNetworkAdapter", "Start-VM"):
        with sandbox.machine.switched(f"fail/{cmdlet}"), pytest.raises(DriverError) as failure:
            sandbox.spawn(spec, guest)
        assert f"{cmdlet} was told to fail" in caplog.text
        assert "host1" not in str(failure.value)
        assert listed(sandbox) == [listing(guest, Power.STOPPED)]
    sandbox.spawn(spec, guest)
    vm = sandbox.machine.vm(guest.server_id)
    assert (vm["State"], len(vm["Drives"]), len(vm["Adapters"])) == ("Running", 1, 1)


def test_a_guest_that_heeds_the_request_shuts_down_and_is_not_turned_off(sandbox):
    guest = sandbox.spawn(sandbox.bootable_spec())
    with sandbox.machine.switched("fail/Stop-VM"):
        sandbox.driver.power_off(guest, 600)
    assert sandbox.driver.power(guest) is Power.STOPPED


def test_a_guest_that_stopped_by_itself_has_not_lost_power_at_the_next_boot(sandbox):
    guest = sandbox.spawn()
    sandbox.machine.change(sandbox.vm(guest), State="Off")
    assert listed(sandbox) == [listing(guest, Power.STOPPED)]
    sandbox.cut_power()
    assert listed(sandbox) == [listing(guest, Power.STOPPED)]


def test_a_snapshot_that_fails_leaves_no_checkpoint_or_file(sandbox):
    def refuse(image_id, data, disk_format):
        raise LookupError(image_id)

    guest = sandbox.spawn()
    before = sandbox.vm(guest), sandbox.traces(guest)
    with sandbox.machine.switched("fail/Convert-VHD"), pytest.raises(DriverError, match="could not take a snapshot"):
        sandbox.driver.snapshot(guest, new_id())
    sandbox.images.upload = refuse
    with pytest.raises(DriverError, match="no longer has image"):
        sandbox.driver.snapshot(guest, new_id())
    assert (sandbox.vm(guest), set(sandbox.traces(guest))) == (before[0], set(before[1]))


def test_the_guests_of_another_folder_are_foreign(sandbox):
    guest = sandbox.spawn()
    other = sandbox.make_driver(hyperv={"path": sandbox.machine.folder / "elsewhere"})
    other.destroy(guest, shared_disks=True)
    assert other.guests() == [Guest(server_id=guest.server_id, claim_id=None, power=Power.RUNNING)]
    other.close()


def test_the_sandbox_for_real_hosts_reads_its_config_file_and_refuses_a_host_that_is_in_use(sandbox, monkeypatch):
    lines = [f"{name} = {value}" for name, value in sandbox.machine.options().items()]
    (sandbox.folder / "host.conf").write_text("\r\n".join(["[hyperv]", *lines]), encoding="utf-8-sig")
    monkeypatch.setenv("WHARFINGER_HYPERV_HOSTS", str(sandbox.folder / "host.conf"))
    with HypervWindowsSandbox(sandbox.folder) as configured:
        assert sandbox.vm(configured.spawn())["State"] == "Running"
    with pytest.raises(pytest.fail.Exception, match="empty host"), HypervWindowsSandbox(sandbox.folder):
        pass


def test_only_the_networks_that_the_operator_named_share_the_switch(sandbox):
    ours, theirs = (replace(vif(), vif_type="ovs", network_id=new_id()) for _ in range(2))
    guest = new_guest()
    with contextlib.closing(sandbox.make_driver(hyperv={"vswitch_networks": ours.network_id})) as driver:
        with pytest.raises(UnfitRequest, match=f"cannot keep network {theirs.network_id} apart"):
            driver.spawn(guest, sandbox.node_id, sandbox.spec(vifs=(theirs,)))
        assert not sandbox.machine.vms()
        driver.spawn(guest, sandbox.node_id, sandbox.spec(vifs=(ours,)))
    assert len(sandbox.machine.vms()) == 1


def test_automatic_checkpoints_are_off_but_server_2016_is_not_told(sandbox):
    with sandbox.machine.switched("server-2016"):
        guests = [sandbox.spawn()]
    guests.append(sandbox.spawn())
    assert [sandbox.machine.vm(each.server_id).get("AutomaticCheckpointsEnabled") for each in guests] == [None, False]


def test_a_guest_that_wants_no_config_drive_has_an_empty_dvd_drive(sandbox):
    guest = sandbox.spawn(sandbox.spec(no_config_drive=True))
    assert not sandbox.machine.vm(guest.server_id)["Dvds"][0]["Path"]
    assert not sandbox.driver.diagnostics(guest).config_drive
