"""Disks in a Ceph pool, which all hosts of that pool share."""

import contextlib
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from oslo_utils import netutils, uuidutils

from wharfinger.common.errors import SetupError
from wharfinger.common.model import Image
from wharfinger.drivers import qemu_img
from wharfinger.drivers.base import DriverContext, HypervisorUnavailable
from wharfinger.drivers.images import ImageCache
from wharfinger.drivers.libvirt.parts import LocatedPart, Part, RbdImage
from wharfinger.drivers.libvirt.storage.backend import GIB, Backend, StandaloneFile, TransferSource
from wharfinger.drivers.libvirt.storage.ceph import Ceph, CephError
from wharfinger.drivers.libvirt.storage.rbd_base_images import CLONE_FORMAT, BaseImages
from wharfinger.drivers.libvirt.storage.rbd_snapshots import GlanceCopies

# The snapshot from which a disk is exported.
EXPORTED = "wharfinger-export"


@dataclass(frozen=True)
class _Cluster:
    fsid: str
    monitors: tuple[tuple[str, int], ...]
    total_bytes: int


class Rbd(Backend):
    exports_in_use = True
    new_format = "raw"

    def __init__(self, context: DriverContext, cache: ImageCache) -> None:
        options = context.conf.libvirt
        self._user, self._secret_uuid = options.rbd_user or None, options.rbd_secret_uuid or None
        if bool(self._user) != bool(self._secret_uuid):
            raise SetupError("Set both [libvirt] rbd_user and rbd_secret_uuid, or for a Ceph without cephx neither.")
        if self._secret_uuid and not uuidutils.is_uuid_like(self._secret_uuid):
            raise SetupError("[libvirt] rbd_secret_uuid must be the UUID of a libvirt secret.")
        if options.images_rbd_ceph_conf and not Path(options.images_rbd_ceph_conf).is_file():
            raise SetupError(f"[libvirt] images_rbd_ceph_conf: there is no file {options.images_rbd_ceph_conf}.")
        self._ceph, self._cache = Ceph(options), cache
        self._bases = BaseImages(self._ceph, cache, context.host_id, options.images_rbd_glance_pool)
        pool = options.images_rbd_glance_pool
        self._copies = (
            GlanceCopies(self._ceph, self, self._bases, context.images, context.host_id, pool) if pool else None
        )
        # Cached, so that the host keeps reporting while Ceph is down. A silent host might be evacuated.
        self._seen: _Cluster | None = None

    def storage_id(self) -> str:
        return str(uuid.uuid5(uuid.UUID(self._cluster().fsid), self._ceph.pool))

    def total_gb(self) -> int:
        return self._cluster().total_bytes // GIB

    def marks(self, group: str) -> set[str]:
        return set((self._rados("listomapkeys", group) or "").split())

    def mark(self, group: str, mark_name: str, text: str = "") -> None:
        command = self._rados_line("setomapval", group)
        self._ceph.run(*command, mark_name, text or "1", purpose="record the disks' owner")

    def read_mark(self, group: str, mark_name: str) -> str:
        # Without a file, rados prints a hex dump.
        with tempfile.NamedTemporaryFile("r", errors="replace") as file:
            try:
                self._rados("getomapval", group, mark_name, file.name)
            except CephError:
                # rados also fails if the object lacks this key.
                if mark_name in self.marks(group):
                    raise
            return file.read()

    def unmark(self, group: str, mark_name: str) -> None:
        self._rados("rmomapkey", group, mark_name)

    def forget(self, group: str) -> None:
        # A claim must be able to end even if the pool is full.
        self._rados("rm", group, "--force-full")

    def new_location(self, group: str, set_name: str, name: str) -> str:
        return f"{group}_{set_name}_{name}"

    def locate(self, disk: Part) -> LocatedPart:
        monitors = self._cluster().monitors
        image = RbdImage(name=self._name(disk), monitors=monitors, user=self._user, secret_uuid=self._secret_uuid)
        return disk.at(image)

    def size(self, disk: Part) -> int:
        return int(self._ceph.query("rbd", "info", self._name(disk), purpose="read a disk's size")["size"])

    def create(self, disk: Part, size: int) -> None:
        self._ceph.run("rbd", "create", f"--size={size}B", self._name(disk), purpose="create a disk")

    def prepare(self, image: Image, size: int) -> None:
        self._bases.prepare(image, size)

    def clone(self, disk: Part, image: Image, size: int) -> None:
        # A server's own snapshot is deleted after an unshelve, or when its backups are rotated.
        is_own_snapshot = disk.location.startswith(f"{image.properties.get('instance_uuid')}_")
        self._bases.clone(image, self._name(disk), size, independent=is_own_snapshot)

    def copy(self, disk: Part, original: Part) -> None:
        # The copy has the same parent image, so only what the guest has written is copied.
        names = self._name(original), self._name(disk)
        self._ceph.run("rbd", "deep", "cp", "--no-progress", CLONE_FORMAT, *names, purpose="copy a disk")

    def import_file(self, disk: Part, top: StandaloneFile, base: StandaloneFile | Image | None = None) -> None:
        with self._cache.holding(base) if isinstance(base, Image) else contextlib.nullcontext(base) as under:
            if under:
                arguments = ["-u", "-f", "qcow2", "-F", under.format, "-b", str(under.path)]
                qemu_img.run("rebase", *arguments, top.path, purpose="set a disk's backing file")
            target = self._ceph.for_qemu(self._name(disk))
            self._ceph.qemu_img("convert", "-f", top.format, "-O", "raw", top.path, target, purpose="create a disk")

    def grow(self, disk: Part, size: int) -> None:
        self._ceph.run("rbd", "resize", "--no-progress", f"--size={size}B", self._name(disk), purpose="grow a disk")

    def delete(self, disk: Part) -> None:
        name, purpose = self._name(disk), "remove a disk"
        try:
            self._ceph.remove(name, purpose=purpose)
        except CephError:
            # An export that was cut short has left its snapshot.
            self._drop_snapshot(name)
            self._ceph.remove(name, purpose=purpose)

    def export(self, disk: Part, path: Path, moment: AbstractContextManager[None], image_id: str) -> bool:
        name, purpose = self._name(disk), "copy the disk"
        self._drop_snapshot(name)
        with moment:
            self._ceph.run("rbd", "snap", "create", f"{name}@{EXPORTED}", purpose=purpose)
        try:
            if self._copies and self._copies.publish(f"{name}@{EXPORTED}", image_id, self._cluster().fsid):
                return False
            source = self._ceph.for_qemu(f"{name}@{EXPORTED}")
            self._ceph.qemu_img("convert", "-f", "raw", "-O", "qcow2", source, path, purpose=purpose)
            return True
        finally:
            self._drop_snapshot(name)

    def transfer_sources(self, disk: Part) -> tuple[TransferSource, TransferSource | None]:
        return TransferSource("raw", self._name(disk)), None

    def read(self, locator: str) -> Iterator[bytes]:
        return self._ceph.read(locator)

    def maintain(self, unused_seconds: int | None) -> None:
        self._seen = self._query_cluster()
        if unused_seconds is not None:
            self._bases.prune(unused_seconds)
        if self._copies:
            self._copies.clean_up()

    def _drop_snapshot(self, name: str) -> None:
        self._ceph.run_if_exists(
            "rbd", "snap", "rm", "--no-progress", f"{name}@{EXPORTED}", purpose="remove a snapshot"
        )

    def _name(self, disk: Part) -> str:
        return f"{self._ceph.pool}/{disk.location}"

    def _rados(self, verb: str, group: str, *arguments: str) -> str | None:
        return self._ceph.run_if_exists(*self._rados_line(verb, group), *arguments, purpose="record the disks' owner")

    def _rados_line(self, verb: str, group: str) -> list[str]:
        return ["rados", "--pool", self._ceph.pool, verb, f"wharfinger.{group}"]

    def _cluster(self) -> _Cluster:
        self._seen = self._seen or self._query_cluster()
        return self._seen

    def _query_cluster(self) -> _Cluster:
        pools = self._ceph.query("ceph", "df", "detail", purpose="ask Ceph for its size")["pools"]
        usage = next((pool["stats"] for pool in pools if pool["name"] == self._ceph.pool), None)
        if not usage or not (total := usage["stored"] + usage["max_avail"]):
            raise HypervisorUnavailable(f"Ceph reports no size for a pool named {self._ceph.pool}.")
        found = self._ceph.query("ceph", "mon", "dump", purpose="ask Ceph for its monitors")
        addresses = (netutils.parse_host_port(each["public_addrs"]["addrvec"][0]["addr"]) for each in found["mons"])
        monitors = tuple((str(host), int(port or 0)) for host, port in addresses)
        return _Cluster(found["fsid"], monitors, min(total, usage.get("quota_bytes") or total))
