"""The driver of a fake host."""

import contextlib
import socket
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from oslo_config import cfg

from wharfinger.common.abilities import Ability
from wharfinger.common.actions import Urge
from wharfinger.common.consoles import Console
from wharfinger.common.guest import usage_limits
from wharfinger.common.guest.disks import local_disks_of
from wharfinger.common.model import GuestSpec, Image, Node, Offer, Power, Vif, Volume, Witness
from wharfinger.common.readings import CpuReading, Diagnostics, DiskReading, Progress
from wharfinger.drivers import programs
from wharfinger.drivers.base import (
    THAWED_EARLY,
    Driver,
    DriverContext,
    DriverError,
    Guest,
    GuestRef,
    HostImpaired,
    UnfitRequest,
)
from wharfinger.drivers.fake import consoles, files
from wharfinger.drivers.fake.inventory import InventoryFile
from wharfinger.drivers.fake.live_migration import LiveMigration, take_over
from wharfinger.drivers.fake.machine import FakeGuest, Machine
from wharfinger.drivers.known_storage import KnownStorage


class FakeDriver(Driver):
    @classmethod
    def register(cls, conf: cfg.ConfigOpts) -> None:
        conf.register_opt(cfg.StrOpt("path", default="$state_path/fake", help="The fake hypervisor's folder."), "fake")

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        self._here = self._open(Path(context.conf.fake.path).absolute())
        self._here.make_folders()
        self._storage = Path(context.conf.instances_path).absolute()
        self._known = KnownStorage(self._here.root / "known-storage", "instances_path")
        with contextlib.suppress(HostImpaired):
            self._storage_id()
        self._inventory = InventoryFile(self._here.root / "inventory.json")

    def abilities(self) -> frozenset[Ability]:
        return super().abilities() | {Ability.LOCAL_DISKS}

    def nodes(self) -> Sequence[Node]:
        self._here.notice_power_cut()
        self._here.require_power()
        if self._here.fails("hypervisor"):
            raise HostImpaired("The fake hypervisor was told not to answer.")
        node = Node(
            id=self.context.sole_node_id,
            name=self.context.conf.host,
            hypervisor_type="fake",
            hypervisor_version=1000,
            inventory=self._inventory.read(),
            traits=tuple(usage_limits.GROUPS),
            storage_id=self._storage_id(),
            connector={"initiator": f"iqn.2026-01.invalid.fake:{self.context.host_id}", "ip": self.context.conf.my_ip},
        )
        return [node]

    def guests(self) -> Sequence[Guest]:
        self._here.require_power()
        self._here.crash_guests()
        return [
            Guest(server_id=server_id, claim_id=guest.claim_id, power=guest.power, lost_power=guest.lost_power)
            for server_id, guests in self._here.survey().items()
            for guest in guests
        ]

    def problem(self) -> str | None:
        return "The fake host was told to have a problem." if self._here.fails("host") else None

    def witness(self) -> Witness:
        return Witness.FOLDER

    def shows_life(self) -> bool:
        return not self._here.off

    def is_cut_off(self) -> bool:
        return self._here.cut

    def power(self, guest: GuestRef) -> Power:
        self._here.require_power()
        found = self._here.find(guest.server_id, guest.claim_id)
        return found.power if found else Power.ABSENT

    def spawn(self, guest: GuestRef, node_id: str, spec: GuestSpec) -> None:
        if any(other.claim_id != guest.claim_id for other in self._here.read(guest.server_id)):
            raise DriverError("The host has another guest of this server.")
        self._create(guest, spec, "spawn")
        if not files.exists(self._disks(guest)):
            self._fill(guest, self._contents(spec.image))
        self._boot(guest, spec)

    def prepare_rebuild(self, guest: GuestRef, spec: GuestSpec) -> None:
        self._contents(spec.image)

    def rebuild(self, guest: GuestRef, node_id: str, spec: GuestSpec, *, keep_disks: bool, start: bool) -> None:
        if self.power(guest) is not Power.ABSENT:
            self._set_power(guest, Power.STOPPED)
        self._create(guest, spec, "spawn")
        if not (keep_disks and files.exists(self._disks(guest))):
            self._fill(guest, self._contents(spec.image))
        self._plug(guest, spec.vifs, spec.volumes)
        if start:
            self._boot(guest, spec)

    def destroy(self, guest: GuestRef, *, shared_disks: bool) -> None:
        self._here.hold("destroy")
        with self._here.locked():
            if found := self._here.find(guest.server_id, guest.claim_id):
                closed = found.incoming and "closed"
                self._here.put(guest.server_id, found.with_power(Power.STOPPED, incoming=closed))
            self._here.fail("destroy")
            if shared_disks:
                files.remove(self._disks(guest))
            if found:
                self._here.remove(guest.server_id, guest.claim_id)

    def power_on(self, guest: GuestRef) -> None:
        self._here.hold("start")
        self._here.fail("start")
        self._set_power(guest, Power.RUNNING)

    def power_on_paused(self, guest: GuestRef) -> None:
        self._here.hold("start")
        self._here.fail("start")
        if not self.power(guest).live:
            self._set_power(guest, Power.PAUSED)

    def power_off(self, guest: GuestRef, grace_seconds: int) -> None:
        self._here.hold("stop")
        self._here.fail("stop")
        self._set_power(guest, Power.STOPPED)

    def pause(self, guest: GuestRef) -> None:
        self._set_power(guest, Power.PAUSED, only_from=Power.RUNNING)

    def suspend(self, guest: GuestRef) -> None:
        self._set_power(guest, Power.SUSPENDED, only_from=Power.RUNNING)

    def rescue(self, guest: GuestRef, image: Image, spec: GuestSpec, grace_seconds: int) -> None:
        self.power_off(guest, grace_seconds)
        self._set_power(guest, Power.RESCUED)

    def snapshot(self, guest: GuestRef, image_id: str) -> None:
        self._existing(guest)
        self._here.hold("snapshot")
        self._here.fail("snapshot")
        try:
            self.context.images.upload(image_id, [files.read_disks(self._disks(guest))])
        except LookupError as error:
            raise DriverError(str(error)) from error

    def freeze(self, guest: GuestRef) -> None:
        """A fake guest does no work that this could hold up, so no timer thaws it."""
        self._here.hold("freeze")
        self._here.fail("freeze")
        self._set_frozen(guest, frozen=True)

    def thaw(self, guest: GuestRef) -> None:
        if not self._set_frozen(guest, frozen=False):
            raise DriverError(THAWED_EARLY)

    def inject_nmi(self, guest: GuestRef, interrupt_id: str) -> None:
        with self._here.locked():
            found = self._existing(guest)
            if interrupt_id in found.interrupts:
                return
            if not (found.running or found.power is Power.PAUSED):
                raise DriverError("The guest is not running.")
            interrupts = (*found.interrupts, interrupt_id)
            self._here.put(guest.server_id, msgspec.structs.replace(found, interrupts=interrupts))

    def set_password(self, guest: GuestRef, user: str, password: str) -> None:
        self._here.hold("password")
        self._here.fail("password")
        with self._here.locked():
            if not (found := self._existing(guest)).running:
                raise DriverError("The guest is not running.")
            users = tuple(sorted({*found.passwords_set, user}))
            self._here.put(guest.server_id, msgspec.structs.replace(found, passwords_set=users))

    def uptime(self) -> str | None:
        return programs.uptime()

    def cache_image(self, image: Image) -> None:
        """It fetches the data, and keeps only a note of that, since a fake guest does not boot from it."""
        self._here.hold("cache")
        self._here.fail("cache")
        note = self._here.root / "images" / image.id
        if not note.exists():
            try:
                size = sum(map(len, self.context.images.download(image.id)))
            except LookupError as error:
                raise DriverError(str(error)) from error
            note.parent.mkdir(exist_ok=True)
            note.write_text(f"{size}\n")

    def set_devices(self, guest: GuestRef, vifs: Sequence[Vif], volumes: Sequence[Volume]) -> None:
        self._here.hold("plug")
        self._here.fail("plug")
        self._plug(guest, vifs, volumes)

    def send(self, guest: GuestRef, grace_seconds: int) -> Offer:
        self._set_power(guest, Power.STOPPED)
        self._here.hold("send")
        self._here.fail("send")
        return self._offer(guest)

    def receive(self, guest: GuestRef, node_id: str, spec: GuestSpec, offer: Offer, *, copy_disks: bool) -> None:
        self._create(guest, spec, "receive")
        if copy_disks:
            if self._open(Path(offer.terms["root"])).off:
                raise DriverError("The source host does not answer.")
            self._fill(guest, files.read_disks(offer.terms["disks"]))

    def listen(self, guest: GuestRef, node_id: str, spec: GuestSpec, *, copy_disks: bool) -> Offer:
        self._create(guest, spec, "listen", incoming=True)
        return self._offer(guest)

    def send_live(self, guest: GuestRef, offer: Offer, *, copy_disks: bool, urge: Callable[[], Urge]) -> None:
        self._here.hold("live", unless=lambda: urge() is not Urge.NONE)
        there = self._open(Path(offer.terms["root"])) if offer.terms else None
        LiveMigration(self._here, there, guest, offer).run(copy_disks=copy_disks, urge=urge())

    def stop_listening(self, guest: GuestRef) -> None:
        with self._here.locked():
            self._here.require_power()
            found = self._here.find(guest.server_id, guest.claim_id)
            if found and found.incoming == "open":
                self._here.put(guest.server_id, msgspec.structs.replace(found, incoming="closed"))

    def take_over(self, guest: GuestRef, *, run: bool, keep_memory: bool) -> None:
        with self._here.locked():
            self._here.require_power()
            take_over(self._here, guest.server_id, guest.claim_id, run=run, keep_memory=keep_memory)

    def console_log(self, guest: GuestRef, max_bytes: int) -> str:
        boots = range(1, self._existing(guest).boots + 1)
        told = (f"Boot {boot} of a fake guest.\nNothing runs in it.\nGUEST-READY {guest.server_id}\n" for boot in boots)
        return "".join(told)[-max_bytes:]

    def open_console(self, guest: GuestRef, console: Console) -> socket.socket:
        if not self._existing(guest).power.live:
            raise DriverError("The guest is not running.")
        return consoles.connect(guest.server_id, console)

    def diagnostics(self, guest: GuestRef) -> Diagnostics:
        found = self._existing(guest)
        if not found.power.live:
            raise DriverError("The guest is not running.")
        return Diagnostics(
            # The Compute API allows only the names of Nova's real drivers here.
            driver="libvirt",
            hypervisor="fake",
            memory_mb=found.memory_mb,
            cpus=(CpuReading(nanoseconds=0),) * found.vcpus,
            disks=(DiskReading(read_bytes=0, read_requests=0, write_bytes=0, write_requests=0),),
        )

    def migration_progress(self, guest: GuestRef) -> Progress | None:
        """A migration that is held is half-way through its memory."""
        if not (self._here.root / "hold" / "live").exists():
            return None
        total = self._existing(guest).memory_mb << 20
        return Progress(memory_total=total, memory_processed=total // 2, memory_remaining=total // 2)

    def _open(self, root: Path) -> Machine:
        return Machine(root)

    def _create(self, guest: GuestRef, spec: GuestSpec, step: str, *, incoming: bool = False) -> None:
        """The first part of a step that makes a guest."""
        with self._here.locked():
            self._here.require_power()
            if self._here.find(guest.server_id, guest.claim_id) is None:
                made = FakeGuest(
                    vcpus=spec.flavor.vcpus,
                    memory_mb=spec.flavor.memory_mb,
                    claim_id=guest.claim_id,
                    disks=self._disks(guest),
                    local_disks={disk.name: disk.size_mb for disk in local_disks_of(spec)},
                    ports=tuple(vif.port_id for vif in spec.vifs),
                    volumes={volume.id: volume.size_gb for volume in spec.volumes},
                    exports={volume.id: volume.export_id for volume in spec.volumes},
                    incoming="open" if incoming else None,
                )
                self._here.put(guest.server_id, made)
        self._here.hold(step)
        self._here.fail(step)

    def _boot(self, guest: GuestRef, spec: GuestSpec) -> None:
        self._here.hold("start")
        self._here.fail("start")
        self._set_power(guest, Power.PAUSED if spec.start_paused else Power.RUNNING)

    def _plug(self, guest: GuestRef, vifs: Sequence[Vif], volumes: Sequence[Volume]) -> None:
        ports, sizes = tuple(vif.port_id for vif in vifs), {volume.id: volume.size_gb for volume in volumes}
        with self._here.locked():
            self._here.require_power()
            found = self._here.find(guest.server_id, guest.claim_id)
            exports = {volume.id: volume.export_id for volume in volumes}
            if found and (found.ports, found.volumes, found.exports) != (ports, sizes, exports):
                changed = msgspec.structs.replace(found, ports=ports, volumes=sizes, exports=exports)
                self._here.put(guest.server_id, changed)

    def _set_power(self, guest: GuestRef, power: Power, only_from: Power | None = None) -> None:
        with self._here.locked():
            found = self._existing(guest)
            if found.left and power.live:
                raise DriverError("The guest has migrated to another host.")
            if only_from and found.power not in (only_from, power):
                raise DriverError(f"The guest is {found.power}.")
            booting = power.live and found.power in (Power.STOPPED, Power.CRASHED)
            if booting:
                files.read_disks(self._disks(guest))
            self._here.put(guest.server_id, found.with_power(power, boots=found.boots + booting))

    def _set_frozen(self, guest: GuestRef, *, frozen: bool) -> bool:
        """Returns whether the guest was frozen before."""
        with self._here.locked():
            found = self._existing(guest)
            if frozen and not found.running:
                raise DriverError("The guest is not running.")
            self._here.put(guest.server_id, msgspec.structs.replace(found, frozen=frozen))
            return found.frozen

    def _existing(self, guest: GuestRef) -> FakeGuest:
        self._here.require_power()
        found = self._here.find(guest.server_id, guest.claim_id)
        if found is None or found.incoming:
            raise DriverError("The guest is not on its host.")
        return found

    def _offer(self, guest: GuestRef) -> Offer:
        return Offer({"root": str(self._here.root), "claim": guest.claim_id, "disks": self._disks(guest)})

    def _storage_id(self) -> str:
        return self._known.require_folder(self._storage)

    def _disks(self, guest: GuestRef) -> str:
        self._storage_id()
        return f"{self._storage}/{guest.server_id}_{guest.disks_id or guest.claim_id}"

    def _fill(self, guest: GuestRef, contents: bytes) -> None:
        files.replace(self._disks(guest), contents, draft=f"{self._storage}/.draft-{guest.claim_id}")

    def _contents(self, image: Image) -> bytes:
        """The new disk's contents. Only an image that is a server's snapshot is downloaded."""
        self._here.fail("image", UnfitRequest)
        if image.on_volume or "instance_uuid" not in image.properties:
            return f"Made from image {image.id}.\n".encode()
        try:
            return next(iter(self.context.images.download(image.id)), b"")
        except LookupError as error:
            raise UnfitRequest(str(error)) from error
