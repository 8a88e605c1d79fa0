"""The driver's storage operations. Every call can be repeated, and a failed call leaves the old disks unchanged."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import libvirt
import msgspec

from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.common.model import GuestSpec, Image
from wharfinger.drivers import qemu_img
from wharfinger.drivers.base import DriverContext, DriverError, GuestRef, HostImpaired, HypervisorUnavailable
from wharfinger.drivers.disk_transfer import relays
from wharfinger.drivers.disk_transfer.client import Peer
from wharfinger.drivers.disk_transfer.connections import Terms
from wharfinger.drivers.disk_transfer.server import Channel
from wharfinger.drivers.disk_transfer.wire import chunks_of
from wharfinger.drivers.durable_files import atomic_write
from wharfinger.drivers.images import ImageCache
from wharfinger.drivers.known_storage import KnownStorage
from wharfinger.drivers.libvirt.parts import (
    CONFIG,
    CONSOLE,
    NVRAM,
    ROOT,
    ClaimFiles,
    LocatedPart,
    Move,
    Part,
    default_files,
)
from wharfinger.drivers.libvirt.storage import backup, ceph, contents, local, transfer
from wharfinger.drivers.libvirt.storage.backend import PLAIN, Backend
from wharfinger.drivers.libvirt.storage.disk_sets import DiskSet, DiskSets, DiskSizes
from wharfinger.drivers.libvirt.storage.files import Files
from wharfinger.drivers.libvirt.storage.guest_folder import GuestFolder
from wharfinger.drivers.libvirt.storage.rbd import Rbd

LOG = logging.getLogger(__name__)

PROGRAMS = {"qcow2": (), "rbd": ceph.PROGRAMS}
MAINTENANCE_SECONDS = 600
# In the image cache, an empty file with this name and a storage ID stands for each folder of disks that uses it.
CACHE_USER = ".used-by-"
# The prefix of storage's terms in an offer, which also has the driver's terms.
PREFIX = "disks_"


class Disks:
    def __init__(
        self,
        context: DriverContext,
        on_message: Callable[[str], None] = lambda message: None,
        has_guests: Callable[[], bool] = lambda: False,
        stored_files: Callable[[GuestRef], ClaimFiles | None] = lambda guest: None,
    ) -> None:
        """`on_message` receives the notifications from the source of a live migration: see `expect`.

        `stored_files` returns the files that a guest's record lists. Without such a list, it has the default files.
        """
        conf, options = context.conf, context.conf.libvirt
        self._ephemeral_format: str | None = conf.default_ephemeral_format
        formatters = (contents.FORMATTERS[name][0] for name in ("ext4", "swap", self._ephemeral_format) if name)
        for program in (*qemu_img.PROGRAMS, "xorriso", *formatters, *PROGRAMS[options.images_type]):
            if not contents.find_program(program):
                raise SetupError(f"The libvirt driver needs {program}, which is not installed.")
        self._images, self._superseded = context.images, context.superseded
        self._stored_files = stored_files
        self._instances = Path(conf.instances_path).absolute()
        self._unused_seconds = None if options.remove_unused_images_after < 0 else options.remove_unused_images_after
        self._base, self._has_guests = self._instances / "_base", has_guests
        self._known_folder = KnownStorage(Path(conf.state_path, "known-storage"), f"instances_path {self._instances}")
        self._known_disks = KnownStorage(Path(conf.state_path, "known-disks"), "The storage of [libvirt] images_type")
        try:
            local.create_folder(self._instances)
            with contextlib.suppress(HostImpaired):
                self._require_folder()
            self._cache = ImageCache(self._base, context.images)
            self._backend: Backend = (
                Rbd(context, self._cache) if options.images_type == "rbd" else Files(self._instances, self._cache)
            )
            folder = Path(conf.state_path, "channel").absolute()
            self._channel = Channel(folder, conf.my_ip, options.disk_transfer_port, self._read, on_message)
        except OSError as error:
            raise SetupError(f"Cannot use state_path or instances_path: {error}") from error
        self._closed = threading.Event()
        threading.Thread(target=self._maintenance_loop, name="storage", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._channel.close()

    def total_gb(self) -> int:
        return self._backend.total_gb()

    def storage_id(self) -> str:
        """Raises HostImpaired unless it is the storage that the host has used."""
        try:
            folder_id, found = self._require_folder(), self._backend.storage_id()
            self._known_disks.require("instances_path" if found == folder_id else found)
        except (OSError, DriverError) as error:
            # Every order checks this first. A DriverError in a live migration would count as proof that the guest
            # stays.
            raise HostImpaired(f"The host's storage cannot be used: {error}") from error
        return found

    def parts(self, guest: GuestRef, *, rescue: bool = False) -> list[LocatedPart]:
        """Return every part of the guest, at its stored location: the disks of its set, and then its own files.

        Changes nothing. Raises DriverError if the claim holds no disk set.
        """
        guest_folder, sets = self._of(guest)
        return [*map(self._backend.locate, sets.disks(sets.require()).values()), *guest_folder.parts(rescue=rescue)]

    def console(self, guest: GuestRef) -> Path:
        return self._folder_of(guest).path_of(CONSOLE)

    def cache(self, image: Image) -> None:
        self._require_folder()
        self._cache.fetch(image)

    def prepare(self, spec: GuestSpec) -> None:
        """Fetch and check the image, so that `create` does not fail on it, or for lack of a formatting program."""
        contents.format_commands(spec, self._ephemeral_format)
        if (size := DiskSizes.of(spec).sizes.get(ROOT)) is not None:
            self._backend.prepare(spec.image, size)

    def create(self, guest: GuestRef, spec: GuestSpec) -> None:
        """Give a guest that does not run new disks, from its image."""
        guest_folder, sets = self._of(guest)
        guest_folder.create()
        with (
            guest_folder.new_config_drive(spec),
            sets.creating(DiskSizes.of(spec)) as new,
            guest_folder.scratch() as scratch,
        ):

            def clone(disk: Part) -> None:
                self._backend.clone(disk, spec.image, new.shape.sizes[disk.name])

            commands = contents.format_commands(spec, self._ephemeral_format)
            contents.fill(
                self._backend, sets, new, scratch, names=[ROOT], create=clone, origin="image", commands=commands
            )
        guest_folder.path_of(NVRAM).unlink(missing_ok=True)

    def adopt(self, guest: GuestRef, spec: GuestSpec) -> None:
        """Take over the disks of an unreachable host. A server that never had disks gets new ones."""
        guest_folder, sets = self._of(guest)
        if found := sets.mine() or sets.current(DiskSizes.of(spec)):
            guest_folder.create()
            with guest_folder.new_config_drive(spec):
                sets.hold(found)
        else:
            self.create(guest, spec)

    def remove(self, guest: GuestRef, *, shared_disks: bool) -> None:
        guest_folder, sets = self._of(guest)
        self.withdraw(guest)
        guest_folder.remove()
        if shared_disks:
            sets.delete_all()
        else:
            sets.leave()

    def create_nvram(self, guest: GuestRef, template: Path) -> None:
        self._folder_of(guest).create_nvram(template)

    def create_rescue(self, guest: GuestRef, image: Image, spec: GuestSpec) -> None:
        self._folder_of(guest).create_rescue(self._cache, image, spec)

    def remove_rescue(self, guest: GuestRef) -> None:
        self._folder_of(guest).remove_rescue()

    def snapshot(
        self, guest: GuestRef, image_id: str, domain: libvirt.virDomain | None, moment: AbstractContextManager[None]
    ) -> None:
        """Upload the root disk as it is within `moment`. `domain` is the guest's, if that is active."""
        guest_folder, sets = self._of(guest)
        if not (root := sets.disks(sets.require()).get(ROOT)):
            raise DriverError("The guest boots from a volume, and has no root disk of its own.")
        with guest_folder.scratch() as scratch:
            copy = local.create_file(scratch / "snapshot")
            if domain and not self._backend.exports_in_use:
                qemu_img.run("create", "-f", "qcow2", copy, str(self._backend.size(root)), purpose="copy the disk")
                backup.copy(domain, self._backend.locate(root), copy, self._closed, moment)
            elif not self._backend.export(root, copy, moment, image_id):
                return
            try:
                self._images.upload(image_id, chunks_of(copy), "qcow2")
            except LookupError as error:
                raise DriverError(str(error)) from error

    def offer(self, guest: GuestRef) -> dict[str, str]:
        """Let another host fetch a stopped guest's disks, until `withdraw`."""
        guest_folder, sets = self._of(guest)
        mine = sets.require()
        gets, parts = {}, {}
        for disk in sets.disks(mine).values():
            names = disk.name, disk.name + transfer.BASE
            for name, piece in zip(names, self._backend.transfer_sources(disk), strict=True):
                if piece:
                    gets[name], parts[name] = piece.locator, {"format": piece.format, "image_key": piece.image_key}
        for name, path in guest_folder.moved_by(Move.SEND, Move.SEND_IF_COLD).items():
            if path.exists():
                gets[name], parts[name] = f"{PLAIN}{path}", {"format": "raw"}
        manifest = msgspec.json.encode({"set_name": str(mine), "parts": parts}).decode()
        return _prefixed(self._channel.grant(guest.claim_id, gets=gets) | {"manifest": manifest})

    def withdraw(self, guest: GuestRef) -> None:
        self._channel.withdraw(guest.claim_id)

    def receive(self, guest: GuestRef, spec: GuestSpec, terms: Mapping[str, str], *, copy_disks: bool) -> None:
        """Give a claim the parts that another host's `offer` describes, with disks of the sizes in `spec`.

        Without `copy_disks`, the disks are on this storage. They are then shared, or copied if a size changes. The
        source's disks never change, and a claim that already holds a set keeps it. Raises DriverError if the offer is
        invalid or withdrawn, has a part that this host would lose, or has a disk that does not fit.
        """
        guest_folder, sets = self._of(guest)
        if sets.mine():
            return
        peer, manifest = self._peer(guest, terms), transfer.read_manifest(_unprefixed(terms))
        shape = DiskSizes.of(spec)
        theirs = DiskSet.named(manifest.set_name)
        kept, files = contents.kept_disks(theirs.shape, shape), guest_folder.moved_by(Move.SEND, Move.SEND_IF_COLD)
        if {name.removesuffix(transfer.BASE) for name in manifest.parts} - {*theirs.shape.sizes, *files}:
            raise DriverError("The guest has a disk or a file that this host does not know.")
        guest_folder.create()
        for name, path in files.items():
            if name in manifest.parts:
                with atomic_write(path, local.QEMU_FILE_MODE) as draft:
                    peer.get(name, draft, transfer.SMALL_PART_BYTES)
        if theirs.shape == shape and not copy_disks:
            sets.hold(theirs)
            return
        with sets.creating(shape) as new, guest_folder.scratch() as scratch:
            sent = transfer.DiskDownload(peer, manifest, scratch, self._cache, spec.image)

            def create_disk(disk: Part) -> None:
                if copy_disks:
                    sent.unpack(self._backend, disk, shape.sizes[disk.name])
                else:
                    self._backend.copy(disk, sets.disks(theirs)[disk.name])

            commands = contents.format_commands(spec, self._ephemeral_format)
            contents.fill(
                self._backend, sets, new, scratch, names=kept, create=create_disk, origin="guest", commands=commands
            )

    def expect(
        self,
        guest: GuestRef,
        spec: GuestSpec,
        *,
        copy_disks: bool,
        notifications: Mapping[str, str] = {},
        relay: relays.Target | None = None,
    ) -> dict[str, str]:
        """Prepare for an incoming live migration. Copied disks have no backing image, which may have been deleted."""
        guest_folder, sets = self._of(guest)
        shape = DiskSizes.of(spec)
        guest_folder.create()
        if not spec.no_config_drive:
            local.create_file(guest_folder.path_of(CONFIG))
        if sets.mine():
            pass
        elif copy_disks:
            with sets.creating(shape) as new:
                for name, disk in sets.disks(new).items():
                    size = shape.sizes[name] or spec.image.virtual_size or self._cache.fetch(spec.image).virtual_size
                    self._backend.create(disk, size)
        elif found := sets.current(shape):
            sets.hold(found)
        else:
            raise DriverError("The guest's disks are not on the shared storage.")
        puts = {name: (path, transfer.SMALL_PART_BYTES) for name, path in guest_folder.moved_by(Move.SEND).items()}
        return _prefixed(self._channel.grant(guest.claim_id, puts=puts, tells=notifications, relay=relay))

    def send_files(self, guest: GuestRef, terms: Mapping[str, str]) -> None:
        """Ahead of a live migration, send the files that QEMU does not copy, such as the config drive."""
        for name, path in self._folder_of(guest).moved_by(Move.SEND).items():
            if path.exists():
                self._peer(guest, terms).put(name, path)

    def open_relay(self, guest: GuestRef, terms: Mapping[str, str]) -> tuple[relays.Opening, Terms]:
        return self._peer(guest, terms).open_relay()

    def close_relay(self, guest: GuestRef) -> None:
        self._channel.close_relay(guest.claim_id)

    def notify(self, terms: Mapping[str, str], message: str) -> None:
        Peer(_unprefixed(terms)).notify(message)

    def maintain(self) -> None:
        self.storage_id()
        if self._unused_seconds is not None and self._sees_all_disks():
            self._cache.prune(self._unused_seconds, lambda: local.images_in_use(self._instances))
        self._backend.maintain(self._unused_seconds)

    def _require_folder(self) -> str:
        # Every release creates `_base`, including those that did not record a storage ID.
        found = self._known_folder.require_folder(
            self._instances, lambda: not self._base.exists() and self._has_guests()
        )
        if not (mark := self._base / f"{CACHE_USER}{found}").exists():
            local.create_folder(self._base)
            mark.touch()
        return found

    def _sees_all_disks(self) -> bool:
        """Hosts may share only `_base`. Then none of them can tell which images back the other hosts' disks."""
        if (users := len(list(self._base.glob(f"{CACHE_USER}*")))) > 1:
            LOG.warning("No image is removed from %s, which %d folders of disks have used.", self._base, users)
        return users == 1

    def _maintenance_loop(self) -> None:
        while not self._closed.wait(MAINTENANCE_SECONDS):
            try:
                self.maintain()
            except (OSError, DriverError, HypervisorUnavailable, Unreachable) as error:
                LOG.warning("Cannot remove unused images: %s", error)

    def _of(self, guest: GuestRef) -> tuple[GuestFolder, DiskSets]:
        return self._folder_of(guest), DiskSets(self._backend, guest)

    def _folder_of(self, guest: GuestRef) -> GuestFolder:
        files = self._stored_files(guest) or default_files(guest.server_id, guest.claim_id)
        return GuestFolder(self._instances, guest.server_id, files)

    def _peer(self, guest: GuestRef, terms: Mapping[str, str]) -> Peer:
        def check() -> None:
            if self._closed.is_set():
                raise HypervisorUnavailable("The driver was closed.")
            if self._superseded(guest):
                raise DriverError("A newer request interrupted the move.")

        return Peer(_unprefixed(terms), check)

    def _read(self, locator: str) -> Iterator[bytes]:
        if locator.startswith(PLAIN):
            return chunks_of(Path(locator.removeprefix(PLAIN)))
        return self._backend.read(locator)


def _prefixed(terms: Mapping[str, str]) -> dict[str, str]:
    return {PREFIX + key: value for key, value in terms.items()}


def _unprefixed(terms: Mapping[str, str]) -> dict[str, str]:
    return {key.removeprefix(PREFIX): value for key, value in terms.items() if key.startswith(PREFIX)}
