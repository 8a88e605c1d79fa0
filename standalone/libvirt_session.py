"""The files and processes of one run of a private libvirtd. Only `instances` outlives the run.

    FOLDER/instances   guests' disks and cached images
    FOLDER/runtime     a link to libvirtd's own files, which are under /tmp since a socket's path must be short
    FOLDER/lent        a link to where `instances` is for this run, if libvirtd's user cannot reach FOLDER

The links are all that a later run needs to clean up after an interrupted run.
"""

import contextlib
import errno
import fcntl
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any, Self

from wharfinger.common.errors import SetupError

UNPRIVILEGED_USER = "nobody"
# Not a temporary folder: disks that are moved here must survive a power failure.
RELOCATION_PATH = Path("/var/lib/wharfinger-up")
# Short, since libvirt puts a guest agent's socket deep below it, and a socket's path has at most 107 bytes.
PREFIX = "wfv-"
RELAYS = "relays"
EXIT_SECONDS = 15
# Without virtlogd, and without the confinement that only a system daemon can set up.
QEMU_CONF = 'stdio_handler = "file"\nsecurity_driver = "none"\nmax_core = 0\n'


def find_libvirtd() -> str | None:
    return shutil.which("libvirtd", path=_search_path())


class Session:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._runtime = _follow(folder / "runtime")
        self._relocated = _follow(folder / "lent")

    @classmethod
    def begin(cls, folder: Path) -> Self:
        """Clean up the previous session in `folder`, which the caller has locked, and set up a new one."""
        last = cls(folder)
        if last._is_held():
            raise SetupError(f"{folder} is a copy of a folder that is in use. Stop that cloud, then copy it again.")
        last.end()
        try:
            _lay_out_runtime(folder)
            _lay_out_instances(folder)
        except BaseException:
            cls(folder).end()
            raise
        return cls(folder)

    @property
    def runtime(self) -> Path:
        assert self._runtime
        return self._runtime

    @property
    def instances(self) -> Path:
        return (self._relocated or self._folder) / "instances"

    @property
    def uri(self) -> str:
        return f"qemu+unix:///session?socket={self.runtime}/libvirt/libvirt-sock"

    def hold(self) -> None:
        """Mark the session as live until this process ends. systemd-tmpfiles, too, leaves a locked folder alone."""
        fcntl.flock(os.open(self.runtime, os.O_RDONLY), fcntl.LOCK_SH)

    def _is_held(self) -> bool:
        if not (self._runtime and self._runtime.exists()):
            return False
        descriptor = os.open(self._runtime, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(descriptor)
        return False

    def start_libvirtd(self) -> subprocess.Popen[bytes]:
        config = self.runtime / "config"
        environment = {
            "PATH": _search_path(),
            "HOME": str(self.runtime),
            "XDG_RUNTIME_DIR": str(self.runtime),
            "XDG_CONFIG_HOME": str(config),
            "XDG_CACHE_HOME": str(self.runtime / "cache"),
        }
        command = [find_libvirtd() or "libvirtd", "--config", f"{config}/libvirt/libvirtd.conf"]
        return subprocess.Popen(command, env=environment, cwd="/", stdin=subprocess.DEVNULL, **_unprivileged())

    def cut_power(self) -> None:
        """Simulate a host crash: only what libvirtd keeps on disk is left."""
        # libvirtd goes first, so that no guest is seen to shut down.
        self._end_processes(b"libvirtd", signal.SIGKILL)
        self._end_processes(b"qemu-system", signal.SIGTERM)
        shutil.rmtree(self.runtime / "libvirt", ignore_errors=True)

    def end(self) -> None:
        if self._runtime and self._runtime.exists():
            self.cut_power()
            shutil.rmtree(self._runtime)
        (self._folder / "runtime").unlink(missing_ok=True)
        if self._relocated and self._relocated.exists():
            # If the folder was deleted while it was in use, its disks go with it.
            if self._folder.exists() and self._folder.stat().st_nlink:
                _move(self._relocated / "instances", self._folder / "instances")
            shutil.rmtree(self._relocated)
        (self._folder / "lent").unlink(missing_ok=True)

    def _end_processes(self, program: bytes, first_signal: int) -> None:
        deadline = time.monotonic() + EXIT_SECONDS
        while pids := self._processes(program):
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, first_signal if time.monotonic() < deadline else signal.SIGKILL)
            time.sleep(0.05)

    def _processes(self, program: bytes) -> list[int]:
        """The PIDs of this session's `program`, recognized by the unique runtime folder in their arguments.

        PID files would miss a guest that is just being launched, and the emulator that libvirtd runs to probe it.
        """
        pids = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                name, _, arguments = (process / "cmdline").read_bytes().partition(b"\0")
                if os.path.basename(name).startswith(program) and bytes(self.runtime) + b"/" in arguments:
                    pids.append(int(process.name))
        return pids


def _search_path() -> str:
    return os.pathsep.join([*os.get_exec_path(), "/usr/local/sbin", "/usr/sbin"])


def _user() -> pwd.struct_passwd | None:
    """The user that libvirtd runs as, or None for the current user."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam(UNPRIVILEGED_USER)
    except KeyError:
        raise SetupError(f"There is no user {UNPRIVILEGED_USER} to run libvirtd as. Start as another user.") from None


def _unprivileged() -> dict[str, Any]:
    user = _user()
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if user else {}


def _follow(link: Path) -> Path | None:
    """The target of a session's link. The target will be deleted, so a link to any other folder is ignored."""
    target = link.readlink() if link.is_symlink() else None
    return target if target and target.name.startswith(PREFIX) else None


def _lay_out_runtime(folder: Path) -> None:
    runtime = Path(tempfile.mkdtemp(prefix=PREFIX, dir="/tmp"))
    (folder / "runtime").symlink_to(runtime)
    config = runtime / "config" / "libvirt"
    config.mkdir(parents=True)
    # Hosts on one machine would otherwise share its UUID, and libvirt would take them for one.
    (config / "libvirtd.conf").write_text(f'host_uuid = "{uuid.uuid5(uuid.NAMESPACE_URL, folder.as_uri())}"\n')
    (config / "qemu.conf").write_text(QEMU_CONF)
    # The daemon's sockets there inherit libvirtd's group.
    (relays := runtime / RELAYS).mkdir()
    if user := _user():
        for path in [*runtime.rglob("*"), runtime]:
            os.chown(path, user.pw_uid, user.pw_gid)
    relays.chmod(0o2700)


def _lay_out_instances(folder: Path) -> None:
    instances = folder / "instances"
    instances.mkdir(mode=0o700, exist_ok=True)
    user = _user()
    if not user:
        return
    # Whatever the driver makes here inherits the group. So guests can write to their disks, and add or swap no file.
    os.chown(instances, -1, user.pw_gid)
    instances.chmod(0o2750)
    folder.chmod(0o711)
    if subprocess.run(["/bin/sh", "-c", 'test -x "$0"', instances], cwd="/", **_unprivileged()).returncode == 0:
        return
    RELOCATION_PATH.mkdir(exist_ok=True)
    relocated = Path(tempfile.mkdtemp(prefix=PREFIX, dir=RELOCATION_PATH))
    for path in (RELOCATION_PATH, relocated):
        path.chmod(0o711)
    (folder / "lent").symlink_to(relocated)
    _move(instances, relocated / "instances")


def _move(source: Path, destination: Path) -> None:
    """Move a folder, also between file systems. If this is interrupted, a folder under either name is complete."""
    if not source.exists():
        return
    if not destination.exists():
        try:
            source.rename(destination)
            return
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
        copy = _scratch_beside(destination)
        copying = subprocess.run(["cp", "--archive", "--", source, copy], capture_output=True, text=True)
        if copying.returncode or subprocess.run(["sync", "--file-system", "--", copy]).returncode:
            shutil.rmtree(copy, ignore_errors=True)
            raise SetupError(f"Guests' disks stay in {source}, as they cannot be moved. {copying.stderr.strip()}")
        copy.rename(destination)
    shutil.rmtree(source.rename(_scratch_beside(source)))


def _scratch_beside(path: Path) -> Path:
    scratch = path.with_suffix(".partial")
    shutil.rmtree(scratch, ignore_errors=True)
    return scratch
