"""The private libvirtd of `wharfinger up`: who it runs as, where it works, and what it leaves behind."""

import os
import re
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

from harness import is_alive, until
from harness.drivers.libvirt_sandbox import LibvirtSandbox, emulators, require_libvirt
from wharfinger.common.errors import SetupError
from wharfinger.common.model import Power
from wharfinger.standalone import libvirtd

pytestmark = pytest.mark.real


@pytest.fixture(autouse=True)
def _libvirt():
    require_libvirt()


def private(folder, tmp_path):
    return libvirtd.PrivateLibvirtd(folder, log_file=tmp_path / "log")


def instances(running):
    return Path(running.compute_options()["DEFAULT"]["instances_path"])


def runtime(running):
    return Path(running.uri.partition("socket=")[2]).parents[1]


def test_it_runs_unprivileged_from_a_relative_long_odd_and_closed_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = Path("closed", "a b,c=d'é&<" + "x" * 150)
    folder.mkdir(parents=True)
    folder.parent.chmod(0o700)
    umask = os.umask(0o077)
    try:
        with LibvirtSandbox(folder) as sandbox:
            guest = sandbox.spawn()
            processes = [sandbox.libvirtd_process(), *emulators(guest.server_id)]
            for process in processes:
                assert 0 not in (*process.uids(), *process.gids())
                groups = re.search(r"Groups:(.*)", Path(f"/proc/{process.pid}/status").read_text())[1].split()
                assert sorted(map(int, groups)) == ([] if os.geteuid() == 0 else sorted(os.getgroups()))
            used = [runtime(sandbox.libvirtd), sandbox.instances]
    finally:
        os.umask(umask)
    assert [is_alive(process) for process in processes] == [False, False]
    assert all(path.is_relative_to(tmp_path) for path in used if path.exists())
    assert list(folder.glob(f"libvirt/instances/{guest.server_id}*/*.root.qcow2"))
    assert stat.S_IMODE(folder.parent.stat().st_mode) == 0o700


def test_a_stopped_host_can_be_moved_to_a_folder_that_is_used_in_place(tmp_path):
    with LibvirtSandbox(tmp_path) as sandbox:
        guest = sandbox.spawn()
    with tempfile.TemporaryDirectory(dir="/tmp") as open_folder:
        os.chmod(open_folder, 0o711)
        for name in ("libvirt", "state"):
            shutil.move(tmp_path / name, open_folder)
        with LibvirtSandbox(Path(open_folder)) as sandbox:
            assert sandbox.instances.is_relative_to(open_folder)
            sandbox.driver.power_on(guest)
            assert sandbox.driver.power(guest) is Power.RUNNING


def test_guests_of_a_killed_keeper_are_ended_by_the_next_run(tmp_path):
    with LibvirtSandbox(tmp_path) as first:
        guest = first.spawn()
        (emulator,), daemon = emulators(guest.server_id), first.libvirtd_process()
        keeper = daemon.parent()
        keeper.kill()
        until(lambda: not is_alive(keeper))
        # As if its owner had been killed too, which frees the lock.
        (tmp_path / "libvirt" / "lock").unlink()
        with LibvirtSandbox(tmp_path) as second:
            assert not is_alive(emulator)
            assert not is_alive(daemon)
            assert second.listed(guest).lost_power
            second.driver.power_on(guest)


def test_disks_come_home_from_another_file_system():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        folder = Path(name)
        for contents in (b"one", b"two"):
            with private(folder / "host", folder) as running, (instances(running) / "disk").open("ab") as disk:
                disk.write(contents)
        assert (folder / "host" / "instances" / "disk").read_bytes() == b"onetwo"
        assert sorted(path.name for path in (folder / "host").iterdir()) == ["instances", "lock"]


def test_deleting_the_folder_of_a_running_host_leaves_nothing_elsewhere(tmp_path):
    with LibvirtSandbox(tmp_path) as sandbox:
        used = [runtime(sandbox.libvirtd), sandbox.instances]
        shutil.rmtree(tmp_path / "libvirt")
    assert not any(path.exists() for path in used)


def test_a_copy_of_a_running_hosts_folder_cannot_take_it_over(tmp_path):
    with LibvirtSandbox(tmp_path) as sandbox:
        shutil.copytree(tmp_path / "libvirt", tmp_path / "copy", symlinks=True)
        with pytest.raises(SetupError, match="copy of a folder that is in use"), private(tmp_path / "copy", tmp_path):
            pass
        assert sandbox.answers()


def test_a_missing_program_is_named_with_its_package(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match=r"is not installed \(package"), private(tmp_path / "host", tmp_path):
        pass
