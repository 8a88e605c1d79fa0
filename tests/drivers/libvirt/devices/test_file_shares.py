"""Volumes on NFS and other shares. Nothing is mounted: a stand-in gets the commands that os-brick would run as root."""

import logging
import subprocess
from pathlib import Path

import pytest
from os_brick.privileged import rootwrap
from os_brick.remotefs import remotefs
from oslo_concurrency.processutils import ProcessExecutionError

from harness.drivers.libvirt_sandbox import LibvirtSandbox
from harness.drivers.sandbox import new_guest, replace
from tests.drivers.libvirt.devices.test_volumes import PASSWORD, disks
from wharfinger.drivers.base import DriverError

pytestmark = [pytest.mark.real, pytest.mark.slow]

EXPORT = "nas.invalid:/volumes"


@pytest.fixture(scope="module")
def shared_sandbox(tmp_path_factory):
    sandbox = LibvirtSandbox(tmp_path_factory.mktemp("shares"))
    sandbox.settings = {"volume_protocols": "nfs, smbfs, quobyte, vzstorage"}
    with sandbox:
        yield sandbox


@pytest.fixture
def sandbox(shared_sandbox, store, root):
    with shared_sandbox.configured(nfs_mount_point_base=str(store.folder / "mnt"), nfs_mount_options="nconnect=4"):
        yield shared_sandbox
        shared_sandbox.destroy_all()


class Root:
    """A mount makes its folder a link to the folder of volumes."""

    def __init__(self, store):
        self.store, self.mounts, self.commands, self.fails = store, {}, [], False

    def execute(self, *command, check_exit_code=0, **options):
        *arguments, folder = command
        self.commands.append(" ".join(arguments))
        if command[0] == "umount" and self.mounts.pop(folder, None):
            Path(folder).unlink()
        elif command[0] == "umount" and 32 not in check_exit_code:
            raise ProcessExecutionError(exit_code=32, stderr="not mounted")
        elif command[0] != "umount" and self.fails:
            raise ProcessExecutionError(exit_code=32, cmd=" ".join(command), stderr="access denied")
        elif command[0] != "umount":
            Path(folder).rmdir()
            Path(folder).symlink_to(self.store.folder)
            self.mounts[folder] = arguments[-1]
        return "", ""


@pytest.fixture
def root(monkeypatch, store):
    root = Root(store)
    monkeypatch.setattr(rootwrap, "execute_root", root.execute)
    monkeypatch.setattr(remotefs.RemoteFsClient, "_read_mounts", lambda _: root.mounts)
    return root


def on_share(store, **connection):
    volume = store.add(bus="scsi")
    return replace(volume, connection={"driver_volume_type": "nfs", "export": EXPORT, "name": volume.id} | connection)


def test_a_share_is_mounted_once_and_unmounted_with_its_last_volume(sandbox, store, root):
    raw, qcow2, other = on_share(store, options="-o hard"), on_share(store, format="qcow2"), on_share(store)
    for volume in (raw, qcow2):
        subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", store.path(volume), "1G"], check=True)
    first, second = sandbox.spawn(sandbox.spec(volumes=(raw, qcow2))), sandbox.spawn(sandbox.spec(volumes=(other,)))
    assert root.commands == [f"mount -t nfs -o nconnect=4,vers=4,minorversion=2 -o hard {EXPORT}"]
    opened = {disk["qdev"]: disk["inserted"]["drv"] for disk in sandbox.ask_qemu(first, "query-block")}
    assert (opened[f"ua-{raw.id}"], opened[f"ua-{qcow2.id}"]) == ("raw", "qcow2")
    (folder,) = root.mounts
    assert disks(sandbox, first)[raw.id].find("source").get("file") == f"{folder}/{raw.id}"

    sandbox.driver.destroy(second, shared_disks=True)
    sandbox.restart_daemon()
    sandbox.driver.set_devices(first, [], [qcow2])
    assert root.mounts
    sandbox.driver.set_devices(first, [], [])
    assert not root.mounts


@pytest.mark.parametrize(
    ("protocol", "export", "options", "command"),
    [
        ("smbfs", r"\\nas\share", r"-o user=DOMAIN\me,pass=x", "mount -t cifs -o user=me,pass=x //nas/share"),
        ("smbfs", "//nas/share", None, "mount -t cifs -o guest //nas/share"),
        ("quobyte", "quobyte://nas/volumes", None, "mount -t quobyte nas/volumes"),
        ("vzstorage", "cluster", "['-u', 'cinder']", "pstorage-mount -c cluster"),
    ],
)
def test_each_protocol_has_its_command(sandbox, store, root, protocol, export, options, command):
    volume = on_share(store, driver_volume_type=protocol, export=export, options=options)
    guest = sandbox.spawn(sandbox.spec(volumes=(volume,)))
    assert root.commands == [command]
    sandbox.driver.destroy(guest, shared_disks=True)
    assert not root.mounts


def test_a_failed_mount_gives_no_password_away_and_the_guest_can_be_removed(sandbox, store, root, caplog):
    caplog.set_level(logging.INFO)
    volume = on_share(store, driver_volume_type="smbfs", options=f"-o user=me,pass={PASSWORD}")
    guest, root.fails = new_guest(), True
    with pytest.raises(DriverError, match="could not connect volume"):
        sandbox.spawn(sandbox.spec(volumes=(volume,)), guest)
    assert "access denied" in caplog.text
    assert PASSWORD not in caplog.text
    sandbox.driver.destroy(guest, shared_disks=True)
    assert not sandbox.traces(guest)


def test_a_file_outside_its_share_or_of_another_format_is_refused(sandbox, store, root):
    for volume, words in (
        (on_share(store, name="../secret"), "no file within a share"),
        (on_share(store, name="/secret"), "no file within a share"),
        (on_share(store, export="--bind"), "no file within a share"),
        (on_share(store, format="vmdk"), "cannot be understood"),
        (replace(on_share(store, format="qcow2"), multiattach=True), "cannot share"),
    ):
        with pytest.raises(DriverError, match=words):
            sandbox.spawn(sandbox.spec(volumes=(volume,)))
    assert root.commands == []
