"""The libvirt driver's storage without a libvirtd: what a guest would see is read and written with QEMU's tools."""

import contextlib
import json
import subprocess

from harness.drivers.libvirt_sandbox import qemu_img, require_libvirt
from harness.drivers.sandbox import FLAVOR, Images, new_guest, new_id, replace
from wharfinger.common.config import loading
from wharfinger.common.model import GuestSpec
from wharfinger.drivers.base import DriverContext
from wharfinger.drivers.libvirt.parts import EPHEMERAL, RESCUE, ROOT, SWAP, Kind, RbdImage
from wharfinger.drivers.libvirt.storage import options

MIB, GIB = 2**20, 2**30
ROOMY = replace(FLAVOR, ephemeral_gb=1, swap_mb=8)
IMAGE_DATA = b"image".ljust(MIB, b"\0")
MARK_AT, MARK_BYTES = 2**19, 64


class Store:
    """One host's `Disks`."""

    def __init__(self, folder, *, instances=None, images=None, ceph=None, **settings):
        require_libvirt()
        folder.mkdir(exist_ok=True)
        self.folder, self.instances = folder, instances or folder / "instances"
        self.images, self.ceph, self.settings = images or Images(), ceph, settings
        self.image = self.images.add(IMAGE_DATA)
        self.host_id, self.superseded, self.disks = new_id(), set(), None
        # Further lines of [DEFAULT].
        self.defaults = []
        self.restart()

    def restart(self, **settings):
        from wharfinger.drivers.libvirt.storage.disks import Disks

        self.close()
        lines = ["[DEFAULT]", f"state_path = {self.folder}/state", f"instances_path = {self.instances}"]
        lines += [*self.defaults, "[libvirt]"]
        path = self.folder / "compute.conf"
        path.write_text("\n".join(lines + [f"{name} = {value}" for name, value in (self.settings | settings).items()]))
        conf = loading.load("wharfinger-compute", ["--config-file", str(path)], options.register)
        superseded = self.superseded.__contains__
        self.disks = Disks(DriverContext(conf=conf, host_id=self.host_id, images=self.images, superseded=superseded))

    def close(self):
        if self.disks:
            self.disks.close()

    def spec(self, flavor=FLAVOR, image=None, **fields):
        return GuestSpec(name="vm", hostname="vm", project_id="p", flavor=flavor, image=image or self.image, **fields)

    def make(self, flavor=FLAVOR, image=None, mark=None):
        guest = new_guest()
        self.disks.create(guest, self.spec(flavor, image))
        if mark:
            self.write(guest, mark)
        return guest

    def disk(self, guest, name=ROOT):
        (disk,) = (each for each in self.disks.parts(guest, rescue=name == RESCUE) if each.name == name)
        return disk

    def drives(self, guest, *, rescue=False):
        """Its disks and CDs, by name."""
        parts = self.disks.parts(guest, rescue=rescue)
        return {part.name: part for part in parts if part.kind in (Kind.DISK, Kind.CDROM)}

    def sizes(self, guest):
        disks = [disk for disk in self.disks.parts(guest) if disk.kind is Kind.DISK]
        found = (json.loads(qemu_img("info", "--output=json", *self.opening(disk))) for disk in disks)
        return {disk.name: info["virtual-size"] for disk, info in zip(disks, found, strict=True)}

    def write(self, guest, mark, name=ROOT):
        pattern = self.folder / "pattern"
        pattern.write_bytes(mark.ljust(MARK_BYTES, b"\0"))
        self._qemu_io(self.disk(guest, name), f"write -s {pattern} {MARK_AT} {pattern.stat().st_size}")

    def read(self, guest, name=ROOT, at=MARK_AT):
        dump = self._qemu_io(self.disk(guest, name), f"read -v {at} {MARK_BYTES}", "-r").splitlines()
        return bytes.fromhex("".join("".join(line.split()[1:17]) for line in dump[: MARK_BYTES // 16])).rstrip(b"\0")

    def holdings(self, guest):
        """Whatever is stored of a server, found without asking the driver."""
        names = {str(path.relative_to(self.instances)) for path in self.instances.rglob("*")}
        if self.ceph:
            names |= set(self.ceph.objects(self.settings["images_rbd_pool"]))
        return {name for name in names if guest.server_id in name}

    def root_disks(self, guest):
        return [name for name in self.holdings(guest) if name.endswith((".root.qcow2", "_root"))]

    def cached(self):
        return [path for path in (self.instances / "_base").glob("[!.]*") if not path.suffix]

    def opening(self, disk):
        in_ceph = isinstance(disk.source, RbdImage)
        return "-f", disk.format, self.ceph.for_qemu(disk.source.name) if in_ceph else disk.source

    def _qemu_io(self, disk, command, *flags):
        arguments = ["qemu-io", *flags, "-c", command, *self.opening(disk)]
        return subprocess.run(arguments, check=True, capture_output=True, text=True, timeout=300).stdout


class Site(contextlib.ExitStack):
    """Hosts with one image service."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self.images = folder, Images()

    def host(self, *, shares_with=None, **arguments):
        if shares_with:
            arguments = {"ceph": shares_with.ceph, **shares_with.settings}
            arguments |= {} if shares_with.ceph else {"instances": shares_with.instances}
        store = Store(self._folder / new_id(), images=self.images, **arguments)
        return self.enter_context(contextlib.closing(store))


def begun_mark(instances, guest):
    """The file that lists the guest's disks."""
    (mark,) = instances.glob(f"{guest.server_id}_*.disks/begun.*")
    return mark


def rename_disks(instances, guest):
    """Turn a stopped guest's disks into raw files, with the folder and the names that Nova would give them."""
    mark = begun_mark(instances, guest)
    disks = json.loads(mark.read_text())
    (instances / guest.server_id).mkdir()
    for disk in disks:
        name = {ROOT: "disk", EPHEMERAL: "disk.eph0", SWAP: "disk.swap"}[disk["name"]]
        old, location = instances / disk["location"], f"{guest.server_id}/{name}"
        qemu_img("convert", "-f", "qcow2", "-O", "raw", old, instances / location)
        (instances / location).chmod(0o660)
        for path in old.parent.glob(f"{old.stem}.*"):
            path.unlink()
        disk.update(location=location, format="raw")
    mark.write_text(json.dumps(disks))
