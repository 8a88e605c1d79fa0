"""What the libvirt driver does beyond the contract, on a private libvirtd."""

import dataclasses
import errno
import json
import os
import re
import shutil
import time
import xml.etree.ElementTree as ET

import psutil
import pytest

from tests.drivers.beds import FLAVOR, new_guest, new_id, replace, vif
from tests.drivers.libvirt_bed import LibvirtBed, emulators, qemu_img
from tests.support import until
from wharfinger.common.errors import Unreachable
from wharfinger.common.model import FixedIp, Keypair, Power
from wharfinger.drivers.base import DriverError, HypervisorUnavailable

pytestmark = pytest.mark.real

HOSTILE_NAME = "</name><x a='1'/>&amp; \"$(touch pwned)\" `id`,file=/etc/passwd ]]> \x01\n Zürich 🚢"
KEY = Keypair(name="my key", public_key="ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIExample me@example.org")
PASSWORD = 'se"cret-of-the-guest'
MACS = ["fa:16:3e:00:00:01", "fa:16:3e:00:00:02"]
# With the line ends of a file saved on Windows. It counts its boots on the disk, well past the file system.
USER_DATA = b"""#!/bin/sh
echo "MACS $(cat /sys/class/net/eth*/address | xargs)"
echo "SIZE $(nproc) $(cat /sys/block/vda/size)"
echo "NETWORK $(cat /config/openstack/latest/network_data.json)"
marks=$(dd if=/dev/vda bs=512 skip=1000000 count=1 2>/dev/null | tr -d '\\0')x
echo "BOOTS $marks"
printf $marks | dd of=/dev/vda bs=512 seek=1000000 conv=fsync 2>/dev/null
""".replace(b"\n", b"\r\n")


@pytest.fixture(scope="module")
def bed(tmp_path_factory):
    with LibvirtBed(tmp_path_factory.mktemp("libvirt")) as bed:
        yield bed


@pytest.fixture(scope="module")
def guest(bed):
    """Shared, since it takes long to boot. Tests leave it running."""
    address = FixedIp(address="192.0.2.5", subnet_id=new_id(), cidr="192.0.2.0/24")
    spec = bed.bootable_spec(
        name=HOSTILE_NAME,
        flavor=replace(FLAVOR, vcpus=2, root_gb=2),
        keypair=KEY,
        admin_password=PASSWORD,
        metadata={"role": HOSTILE_NAME},
        user_data=USER_DATA,
        vifs=tuple(vif(mac, ips=(address,)) for mac in MACS),
    )
    guest = bed.spawn(spec)
    bed.wait_for_boot(guest)
    return guest


@pytest.fixture
def spare(bed):
    guest = new_guest()
    yield guest
    bed.driver.destroy(guest, shared_disks=True)
    assert not bed.traces(guest)


def said(bed, guest, word):
    """The rest of each console line that begins with the word."""
    return re.findall(rf"^{word} (.*)$", bed.driver.console_log(guest, 2**20), re.MULTILINE)


def domain_of(bed, guest):
    return bed.connect().lookupByUUIDString(guest.server_id)


def test_metadata_key_and_network_data_reach_the_guest(bed, guest):
    metadata = json.loads(said(bed, guest, "GUEST-META")[0])
    assert (metadata["uuid"], metadata["name"]) == (guest.server_id, HOSTILE_NAME)
    assert metadata["meta"] == {"role": HOSTILE_NAME}
    assert metadata["public_keys"] == {KEY.name: KEY.public_key}
    links = json.loads(said(bed, guest, "NETWORK")[0])["links"]
    assert [link["ethernet_mac_address"] for link in links] == MACS


def test_user_data_runs_on_the_hardware_of_the_flavor_and_ports(bed, guest):
    assert said(bed, guest, "MACS")[0].split() == MACS
    assert said(bed, guest, "SIZE")[0] == f"2 {2 * 2**30 // 512}"
    assert domain_of(bed, guest).maxMemory() == FLAVOR.memory_mb * 1024


def test_a_hostile_name_stays_text(bed, guest):
    domain = ET.fromstring(domain_of(bed, guest).XMLDesc())
    assert domain.findtext("metadata/{*}guest/{*}name") == HOSTILE_NAME.replace("\x01", "\N{REPLACEMENT CHARACTER}")
    assert domain.find(".//x") is None


def test_the_password_is_only_on_the_config_drive_which_others_cannot_read(bed, guest):
    files = [path for folder in (bed.instances, bed.folder / "state") for path in folder.rglob("*") if path.is_file()]
    (holder,) = [path for path in files if b"cret-of-the-guest" in path.read_bytes()]
    assert holder.name == "disk.config"
    assert not holder.stat().st_mode & 0o007


def test_qemu_has_no_privilege_and_no_way_out_to_the_network(bed, guest):
    (emulator,) = emulators(guest.server_id)
    assert 0 not in (*emulator.uids(), *emulator.gids())
    arguments = emulator.cmdline()
    networks = [arguments[number + 1] for number, argument in enumerate(arguments) if argument == "-netdev"]
    assert ["restrict=on" in network for network in networks] == [True, True]


def test_a_restarted_libvirtd_and_a_repeated_spawn_disturb_no_guest(bed, guest):
    before = emulators(guest.server_id)
    with bed.hypervisor_away():
        assert said(bed, guest, "GUEST-READY")
    bed.spawn(guest=guest)
    assert (bed.listed(guest).power, bed.listed(guest).lost_power) == (Power.RUNNING, False)
    assert emulators(guest.server_id) == before


def test_a_reboot_that_is_asked_for_during_boot_is_still_graceful_and_keeps_the_disk(bed, guest):
    bed.driver.reboot(guest, 0)
    began = time.monotonic()
    bed.driver.reboot(guest, 400)
    assert time.monotonic() - began < 400
    assert bed.driver.console_log(guest, 2**20).count("GUEST-STOPPING") == 1
    until(lambda: said(bed, guest, "BOOTS")[-1].startswith("xx"), 400)


@pytest.mark.parametrize("stop", ["by virsh", "by a crash"])
def test_a_guest_that_stops_on_a_working_host_has_not_lost_power(bed, spare, stop):
    bed.spawn(guest=spare)
    if stop == "by virsh":
        domain_of(bed, spare).destroy()
    else:
        emulators(spare.server_id)[0].kill()
    until(lambda: bed.listed(spare).power is Power.STOPPED)
    with bed.hypervisor_away():
        pass
    assert not bed.listed(spare).lost_power


def test_a_paused_guest_is_listed_so_and_can_be_started_or_stopped(bed, spare):
    bed.spawn(guest=spare)
    domain_of(bed, spare).suspend()
    assert bed.listed(spare).power is Power.PAUSED
    bed.driver.power_on(spare)
    assert bed.driver.power(spare) is Power.RUNNING
    domain_of(bed, spare).suspend()
    bed.driver.power_off(spare, 3600)
    assert bed.driver.power(spare) is Power.STOPPED


def test_a_guest_whose_record_was_lost_is_still_listed_and_destroyed(bed, spare):
    bed.spawn(guest=spare)
    (record,) = (bed.folder / "state").rglob(f"{spare.server_id}.json")
    record.unlink()
    assert (bed.listed(spare).claim_id, bed.listed(spare).power) == (spare.claim_id, Power.RUNNING)


def test_a_spawn_waits_out_an_outage_of_the_image_service(bed, spare):
    def away():
        raise Unreachable("The image service did not answer.")

    image = bed.images.add(bytes(4096))
    bed.images.data[image.id] = away
    with pytest.raises(Unreachable):
        bed.spawn(bed.spec(image=image), spare)
    bed.images.data[image.id] = bytes(4096)
    bed.spawn(bed.spec(image=image), spare)
    assert bed.driver.power(spare) is Power.RUNNING


def test_on_shared_storage_a_failed_hosts_late_destroy_spares_the_next_claims_disks(bed, spare, tmp_path):
    failed = dataclasses.replace(spare, claim_id=new_id())
    with LibvirtBed(tmp_path, shares_with=bed) as other:
        with other.failing_spawns(), pytest.raises(DriverError):
            other.spawn(guest=failed)
        bed.spawn(guest=spare)
        assert len(list(bed.instances.glob(f"{spare.server_id}*/disk"))) == 2
        other.driver.destroy(failed, shared_disks=True)
        assert other.driver.guests() == []
    (disk,) = bed.instances.glob(f"{spare.server_id}*/disk")
    assert str(disk) in domain_of(bed, spare).XMLDesc()
    bed.driver.reboot(spare, 0)
    assert bed.driver.power(spare) is Power.RUNNING


class Killed(BaseException):
    pass


@pytest.mark.parametrize("call", ["spawn", "destroy"])
def test_a_call_that_is_cut_short_at_any_write_leaves_a_listed_guest_and_can_be_repeated(bed, monkeypatch, call):
    real_fsync = os.fsync
    for writes_allowed in range(100):
        guest = bed.spawn() if call == "destroy" else new_guest()
        budget = iter(range(writes_allowed))

        def fsync(descriptor, budget=budget):
            if next(budget, None) is None:
                raise Killed
            real_fsync(descriptor)

        def attempt(guest=guest):
            return bed.spawn(guest=guest) if call == "spawn" else bed.driver.destroy(guest, shared_disks=False)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                attempt()
                break
            except Killed:
                pass
        bed.restart_daemon()
        listed = bed.listed(guest)
        assert bool(listed) == bool(bed.traces(guest))
        assert not (listed and listed.lost_power)
        attempt()
        assert bed.driver.power(guest) is (Power.RUNNING if call == "spawn" else Power.ABSENT)
        bed.driver.destroy(guest, shared_disks=False)
        assert not bed.traces(guest)
    bed.driver.destroy(guest, shared_disks=False)
    assert 3 < writes_allowed < 99


def test_a_host_whose_disk_is_full_fails_spawns_and_still_removes_guests(bed, spare, monkeypatch):
    def fsync(descriptor):
        if os.path.isfile(f"/proc/self/fd/{descriptor}"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    bed.spawn(guest=spare)
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(DriverError, match="No space left on device"):
        bed.spawn()
    bed.driver.destroy(spare, shared_disks=False)
    assert not bed.traces(spare)


def test_inventory_is_the_machines_with_the_configured_ratios(bed):
    (node,) = bed.make_driver(DEFAULT={"cpu_allocation_ratio": 2.5, "reserved_host_memory_mb": 100}).nodes()
    cpus, memory, disk = (node.inventory[name] for name in ("VCPU", "MEMORY_MB", "DISK_GB"))
    assert (cpus.total, cpus.allocation_ratio) == (psutil.cpu_count(), 2.5)
    assert (memory.total, memory.reserved) == (pytest.approx(psutil.virtual_memory().total / 2**20, rel=0.01), 100)
    assert disk.total == shutil.disk_usage(bed.instances).total // 2**30


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"flavor": replace(FLAVOR, ephemeral_gb=1)}, "no ephemeral or swap"),
        ({"flavor": replace(FLAVOR, swap_mb=1)}, "no ephemeral or swap"),
        ({"flavor": replace(FLAVOR, extra_specs={"hw:cpu_policy": "dedicated"})}, "hw:cpu_policy=dedicated"),
        ({"flavor": replace(FLAVOR, extra_specs={"pci_passthrough:alias": "gpu:1"})}, "pci_passthrough:alias"),
        ({"vifs": (vif("fa:16:3e:00:00:01,romfile=/etc/passwd"),)}, "no valid MAC"),
        ({"vifs": (vif(),) * 17}, "at most 16 ports"),
    ],
)
def test_what_is_not_built_is_refused_before_anything_is_made(bed, spare, fields, message):
    with pytest.raises(DriverError, match=message):
        bed.spawn(bed.spec(**fields), spare)
    assert not bed.traces(spare)


def test_image_properties_are_met_or_refused(bed, spare):
    with pytest.raises(DriverError, match="hw_firmware_type=uefi"):
        bed.spawn(bed.spec(image=replace(bed.blank_image, properties={"hw_firmware_type": "uefi"})), spare)
    image = replace(bed.blank_image, properties={"hw_rng_model": "virtio", "os_distro": "debian"})
    flavor = replace(FLAVOR, extra_specs={"hw_rng:allowed": "True", "resources:CUSTOM_X": "1"})
    bed.spawn(
        bed.spec(image=image, flavor=flavor, vifs=tuple(vif(f"fa:16:3e:00:01:{n:02x}") for n in range(16))), spare
    )
    assert bed.driver.power(spare) is Power.RUNNING


def test_without_user_networking_a_port_is_refused(bed, spare):
    driver = bed.make_driver(libvirt={"user_networking": "false"})
    with pytest.raises(DriverError, match=r"cannot plug port .* of type ovs"):
        driver.spawn(spare, bed.node_id, bed.spec(vifs=(vif(),)))


def test_a_disk_is_never_smaller_than_its_image(bed, spare, tmp_path):
    qemu_img("create", "-f", "qcow2", tmp_path / "big", "3G")
    image = bed.images.add((tmp_path / "big").read_bytes(), "qcow2")
    with pytest.raises(DriverError, match="needs a disk of 3 GB, and the flavor has 1 GB"):
        bed.spawn(bed.spec(image=image), spare)
    bed.spawn(bed.spec(image=image, flavor=replace(FLAVOR, root_gb=0)), spare)
    assert domain_of(bed, spare).blockInfo("vda")[0] == 3 * 2**30


def test_a_damaged_image_fails_its_spawn_without_naming_a_path(bed, spare, tmp_path):
    qemu_img("create", "-f", "qcow2", tmp_path / "image", "1M")
    data = bytearray((tmp_path / "image").read_bytes())
    data[23] = 99  # the cluster size
    with pytest.raises(DriverError, match=r"^The host could not make the guest's disk from the image\.$"):
        bed.spawn(bed.spec(image=bed.images.add(bytes(data), "qcow2")), spare)


@pytest.mark.parametrize(
    ("offered", "wanted", "chosen"),
    [("qemu kvm", None, "kvm"), ("qemu", None, "qemu"), ("qemu kvm", "qemu", "qemu"), ("qemu", "kvm", None)],
)
def test_kvm_is_used_where_libvirtd_offers_it(bed, offered, wanted, chosen):
    from wharfinger.drivers.libvirt.connection import choose_virt_type

    domains = "".join(f"<domain type='{each}'/>" for each in offered.split())
    guests = f"<guest><arch name='i686'><domain type='kvm'/></arch></guest><guest><arch name='x86_64'>{domains}</arch>"
    capabilities = ET.fromstring(f"<capabilities>{guests}</guest></capabilities>")
    if chosen:
        assert choose_virt_type(capabilities, wanted) == chosen
    else:
        with pytest.raises(HypervisorUnavailable, match="virt_type kvm"):
            choose_virt_type(capabilities, wanted)
