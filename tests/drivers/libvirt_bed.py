"""The libvirt driver on a private libvirtd."""

import contextlib
import functools
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.drivers.beds import Bed, new_id
from tests.support import is_alive, until
from tests.support.machine import missing
from wharfinger.common.errors import SetupError
from wharfinger.standalone import demo_image, libvirtd


def require_libvirt():
    if reason := libvirtd.why_unusable():
        missing(reason)


def require_demo_image():
    try:
        return demo_image.path()
    except SetupError as error:
        return missing(str(error))


class LibvirtBed(Bed):
    name = "libvirt"
    marks = (pytest.mark.real,)

    def __init__(self, folder, shares_with=None):
        """`shares_with` is a bed whose folder of disks this one uses too."""
        require_libvirt()
        super().__init__(folder)
        self._shares_with = shares_with
        self.libvirtd = libvirtd.PrivateLibvirtd(
            folder / "libvirt", log_file=folder / "libvirtd.log", pid_file=folder / "libvirtd.pid"
        )

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.libvirtd)
            super().__enter__()
            stack.pop_all()
        return self

    def __exit__(self, *error):
        super().__exit__(*error)
        self.libvirtd.__exit__(*error)

    def options(self):
        options = self.libvirtd.compute_options()
        if self._shares_with:
            options["DEFAULT"]["instances_path"] = self._shares_with.instances
        return options

    @property
    def instances(self):
        return Path(self.options()["DEFAULT"]["instances_path"])

    @functools.cached_property
    def demo_image(self):
        return self.images.add(require_demo_image().read_bytes(), demo_image.DISK_FORMAT)

    def bootable_spec(self, **fields):
        return self.spec(image=self.demo_image, **fields)

    def connect(self):
        import libvirt

        return libvirt.open(self.libvirtd.uri)

    def libvirtd_process(self):
        return psutil.Process(int((self.folder / "libvirtd.pid").read_text()))

    def traces(self, guest):
        domains = [each.name() for each in self.connect().listAllDomains() if each.UUIDString() == guest.server_id]
        files = {*super().traces(guest), *self.instances.glob(f"*{guest.server_id}*")}
        return [*domains, *files, *emulators(guest.server_id)]

    @contextlib.contextmanager
    def failing_spawns(self):
        """Spawns fail at their last step, since libvirt allows only one domain of a name."""
        spawn, connection, blockers = self.driver.spawn, self.connect(), []

        def blocked_spawn(guest, *arguments):
            blockers.append(connection.defineXML(_bare_domain(f"wharfinger-{guest.server_id}", new_id())))
            try:
                spawn(guest, *arguments)
            finally:
                blockers.pop().undefine()

        self.driver.spawn = blocked_spawn
        try:
            yield
        finally:
            del self.driver.spawn

    @contextlib.contextmanager
    def hypervisor_away(self):
        daemon = self.libvirtd_process()
        keeper = daemon.parent()
        keeper.suspend()
        try:
            daemon.send_signal(signal.SIGKILL)
            until(lambda: not is_alive(daemon))
            yield
        finally:
            keeper.resume()
            until(self.answers)

    @contextlib.contextmanager
    def foreign_guest(self, server_id):
        domain = self.connect().createXML(_bare_domain("by-hand", server_id))
        try:
            yield
        finally:
            domain.destroy()

    def cut_power(self):
        self.libvirtd.__exit__()
        self.libvirtd.__enter__()
        self.restart_daemon()


def _bare_domain(name, domain_id):
    system = "<memory unit='MiB'>16</memory><os><type arch='x86_64'>hvm</type></os>"
    return f"<domain type='qemu'><name>{name}</name><uuid>{domain_id}</uuid>{system}</domain>"


def emulators(server_id):
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if (command := process.info["cmdline"]) and "qemu-system" in command[0] and server_id in command
    ]


def qemu_img(*arguments):
    return subprocess.run(["qemu-img", *map(os.fspath, arguments)], check=True, capture_output=True, text=True).stdout
