"""The libvirt driver on a private libvirtd."""

import contextlib
import functools
import json
import re
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from unittest import mock

import psutil

from harness import Cloud, is_alive, until
from harness.drivers.mount_namespaces import Confined, MountNamespace
from harness.drivers.sandbox import Options, Sandbox, new_id
from harness.machine import missing
from wharfinger.common.errors import SetupError
from wharfinger.common.model import GuestSpec, Image
from wharfinger.drivers.base import GuestRef
from wharfinger.drivers.libvirt.parts import ROOT
from wharfinger.standalone import demo_image, libvirtd

if TYPE_CHECKING:
    from wharfinger.drivers.libvirt.driver import LibvirtDriver

# Where `write` puts its mark: in the blank image, past anything that the firmware reads.
MARK_AT, MARK_BYTES = 2**19, 64


def require_libvirt() -> None:
    if reason := libvirtd.why_unusable():
        missing(reason)


def require_demo_image() -> Path:
    try:
        return demo_image.path()
    except SetupError as error:
        missing(str(error))


class LibvirtSandbox(Sandbox):
    """Its driver, libvirtd and QEMUs are in their own mount namespace, in which other hosts' folders are empty."""

    name = "libvirt"
    marks: tuple[str, ...] = ("real",)
    driver: "LibvirtDriver"

    def __init__(self, folder: Path, shares_with: "LibvirtSandbox | None" = None) -> None:
        """`shares_with` is a sandbox whose folder of disks this one uses too."""
        require_libvirt()
        super().__init__(folder)
        self._shares_with = shares_with
        self.libvirtd: libvirtd.PrivateLibvirtd = libvirtd.PrivateLibvirtd(
            folder / "libvirt", log_file=folder / "libvirtd.log", pid_file=folder / "libvirtd.pid"
        )
        # Further options of [libvirt].
        self.settings: dict[str, object] = {}

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self.mounts = stack.enter_context(contextlib.closing(MountNamespace()))
            self.mounts.run(stack.enter_context, self.libvirtd)
            super().__enter__()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        with self._stack:
            super().__exit__(*error)

    def make_driver(self, **sections: Mapping[str, object]) -> Any:
        return Confined(self.mounts, self.mounts.run(super().make_driver, **sections))

    def another(self, folder: Path, **relations: "LibvirtSandbox | None") -> Self:
        """A sandbox of the same kind, not yet entered."""
        return type(self)(folder, **relations)

    @contextlib.contextmanager
    def neighbour(self, *, shared: bool) -> Iterator[Self]:
        folder = self.folder.with_name(new_id())
        folder.mkdir()
        other = self.another(folder, shares_with=self if shared else None)
        other.images = self.images
        with other:
            for sandbox, peer in ((self, other), (other, self)):
                for hidden in peer.own_folders():
                    if hidden != sandbox.instances:
                        sandbox.mounts.hide(hidden)
            yield other

    def own_folders(self) -> list[Path]:
        """Its records, its disks, and libvirtd's domains and saved guests."""
        return [self.folder / "state", self.instances, self.libvirtd_files]

    @property
    def libvirtd_files(self) -> Path:
        return (self.folder / "libvirt" / "runtime").resolve() / "config"

    @contextlib.contextmanager
    def configured(self, **settings: object) -> Iterator[None]:
        usual = self.settings
        self._configure(usual | settings)
        try:
            yield
        finally:
            self._configure(usual)

    def _configure(self, settings: dict[str, object]) -> None:
        if settings != self.settings:
            self.settings = settings
            self.restart_daemon()

    def options(self) -> Options:
        options: Options = self.libvirtd.compute_options()
        options["libvirt"] |= {"volume_protocols": "rbd, gpfs"} | self.settings
        if self._shares_with:
            options["DEFAULT"]["instances_path"] = self._shares_with.instances
        return options

    @property
    def instances(self) -> Path:
        return Path(self.options()["DEFAULT"]["instances_path"])

    @property
    def relay_folder(self) -> Path:
        return Path(self.options()["libvirt"]["live_migration_socket_dir"])

    @functools.cached_property
    def demo_image(self) -> Image:
        return self.images.add(require_demo_image().read_bytes(), demo_image.DISK_FORMAT)

    def bootable_spec(self, **fields: Any) -> GuestSpec:
        return self.spec(image=self.demo_image, **fields)

    def disk_for_qemu(self, guest: GuestRef, name: str) -> str:
        """As qemu-img names it."""
        (disk,) = (part for part in self.driver.disks.parts(guest) if part.name == name)
        return f"driver={disk.format},file.filename={str(disk.source).replace(',', ',,')}"

    def write(self, guest: GuestRef, mark: bytes, disk: str = ROOT) -> None:
        with tempfile.NamedTemporaryFile() as pattern:
            Path(pattern.name).write_bytes(mark.ljust(MARK_BYTES, b"\0"))
            self._qemu_io(guest, disk, f"write -s {pattern.name} {MARK_AT} {MARK_BYTES}")

    def read(self, guest: GuestRef, disk: str = ROOT) -> bytes:
        dump = self._qemu_io(guest, disk, f"read -v {MARK_AT} {MARK_BYTES}", "-r").splitlines()[: MARK_BYTES // 16]
        return bytes.fromhex("".join("".join(line.split()[1:17]) for line in dump)).rstrip(b"\0")

    def _qemu_io(self, guest: GuestRef, disk: str, command: str, *flags: str) -> str:
        arguments = ["qemu-io", *flags, "-c", command, "--image-opts", self.disk_for_qemu(guest, disk)]
        return subprocess.run(arguments, check=True, capture_output=True, text=True).stdout

    def devices(self, guest: GuestRef) -> tuple[set[str], Mapping[str, float]]:
        ports = set(re.findall(r"net-([0-9a-f-]{36})", self.ask_qemu_by_hand(guest, "info network")))
        disks = [disk for disk in self.ask_qemu(guest, "query-block") if "ua-" in disk["qdev"]]
        sizes = {disk["qdev"].partition("ua-")[2][:36]: disk["inserted"]["image"]["virtual-size"] for disk in disks}
        return ports, {volume_id: size / 2**30 for volume_id, size in sizes.items()}

    def ask_qemu_by_hand(self, guest: GuestRef, command: str) -> Any:
        import libvirt_qemu

        return libvirt_qemu.qemuMonitorCommand(self.domain(guest), command, 1)

    def domain(self, guest: GuestRef) -> Any:
        return self.connect().lookupByUUIDString(guest.server_id)

    def ask_qemu(self, guest: GuestRef, command: str) -> Any:
        import libvirt_qemu

        return json.loads(libvirt_qemu.qemuMonitorCommand(self.domain(guest), json.dumps({"execute": command}), 0))[
            "return"
        ]

    def connect(self) -> Any:
        import libvirt

        return libvirt.open(self.libvirtd.uri)

    def libvirtd_process(self) -> psutil.Process:
        return psutil.Process(int((self.folder / "libvirtd.pid").read_text()))

    def traces(self, guest: GuestRef) -> list[object]:
        domains = [each.name() for each in self.connect().listAllDomains() if each.UUIDString() == guest.server_id]
        files = {*super().traces(guest), *self.instances.glob(f"*{guest.server_id}*")}
        runtime = str(self.libvirtd_files)
        own = [each for each in emulators(guest.server_id) if runtime in " ".join(each.info["cmdline"])]
        return [*domains, *files, *own]

    @contextlib.contextmanager
    def failing_spawns(self) -> Iterator[None]:
        """Spawns fail at their last step, since libvirt allows only one domain of a name."""
        spawn, connection, blockers = self.driver.spawn, self.connect(), []

        def blocked_spawn(guest: GuestRef, *arguments: Any) -> None:
            blockers.append(connection.defineXML(_bare_domain(f"wharfinger-{guest.server_id}", new_id())))
            try:
                spawn(guest, *arguments)
            finally:
                blockers.pop().undefine()

        with mock.patch.object(self.driver, "spawn", blocked_spawn):
            yield

    @contextlib.contextmanager
    def hypervisor_away(self) -> Iterator[None]:
        daemon = self.libvirtd_process()
        keeper = daemon.parent()
        assert keeper
        keeper.suspend()
        try:
            daemon.send_signal(signal.SIGKILL)
            until(lambda: not is_alive(daemon))
            yield
        finally:
            keeper.resume()
            until(self.answers)

    @contextlib.contextmanager
    def foreign_guest(self, server_id: str) -> Iterator[None]:
        domain = self.connect().createXML(_bare_domain("by-hand", server_id))
        try:
            yield
        finally:
            domain.destroy()

    def cut_power(self) -> None:
        daemon, switch = self.libvirtd_process(), self.folder / "off"
        switch.touch()
        until(lambda: not is_alive(daemon))
        switch.unlink()
        self.restart_daemon()


def _bare_domain(name: str, domain_id: str) -> str:
    system = "<memory unit='MiB'>16</memory><os><type arch='x86_64'>hvm</type></os>"
    return f"<domain type='qemu'><name>{name}</name><uuid>{domain_id}</uuid>{system}</domain>"


def emulators(server_id: str) -> list[psutil.Process]:
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if (command := process.info["cmdline"]) and "qemu-system" in command[0] and server_id in command
    ]


def files_of(cloud: Cloud, server_id: str) -> list[Path]:
    """Its disks and its record, on whichever host."""
    defaults = [cloud.config(host)["DEFAULT"] for host in cloud.hosts]
    folders = {each[option] for each in defaults for option in ("instances_path", "state_path")}
    return [path for folder in folders for path in Path(folder).rglob(f"{server_id}*")]


def qemu_img(*arguments: str | Path) -> str:
    return subprocess.run(["qemu-img", *arguments], check=True, capture_output=True, text=True).stdout
