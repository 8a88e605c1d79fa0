"""The driver for QEMU and KVM through libvirt. Each method delegates to the module that does the work."""

import contextlib
import logging
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from oslo_config import cfg

from wharfinger.common.abilities import Ability
from wharfinger.common.actions import Urge
from wharfinger.common.consoles import Console
from wharfinger.common.errors import SetupError
from wharfinger.common.guest.host_needs import file_system_trait, port_limit_trait
from wharfinger.common.model import GuestSpec, HardwareRecord, Image, Node, Offer, Power, Vif, Volume, Witness
from wharfinger.common.readings import Diagnostics, Progress
from wharfinger.drivers import programs
from wharfinger.drivers.base import (
    LONGEST_FREEZE_SECONDS,
    THAWED_EARLY,
    Driver,
    DriverContext,
    DriverError,
    Guest,
    GuestRef,
    HostImpaired,
    HypervisorUnavailable,
)
from wharfinger.drivers.libvirt import console_log, consoles, diagnostics, options
from wharfinger.drivers.libvirt.connection import Connection, Hypervisor
from wharfinger.drivers.libvirt.devices import options as device_options
from wharfinger.drivers.libvirt.devices.connectors import DeviceConnectors
from wharfinger.drivers.libvirt.devices.planning import MAX_NICS
from wharfinger.drivers.libvirt.guest_context import GuestContext
from wharfinger.drivers.libvirt.guest_registry import GuestRegistry
from wharfinger.drivers.libvirt.hardware import options as hardware_options
from wharfinger.drivers.libvirt.hardware import record as hardware_record
from wharfinger.drivers.libvirt.hardware.selection import Hardware
from wharfinger.drivers.libvirt.machine import ARCHITECTURE
from wharfinger.drivers.libvirt.migration import cold, incoming, sockets
from wharfinger.drivers.libvirt.migration.outgoing import OutgoingMigrations
from wharfinger.drivers.libvirt.operations import agent, hotplug, lifecycle, metadata, power
from wharfinger.drivers.libvirt.operations.quiesce import Freezer
from wharfinger.drivers.libvirt.parts import ClaimFiles
from wharfinger.drivers.libvirt.port_forwarding import PortForwarder
from wharfinger.drivers.libvirt.records import Records
from wharfinger.drivers.libvirt.storage import contents
from wharfinger.drivers.libvirt.storage import options as storage_options
from wharfinger.drivers.libvirt.storage.disks import Disks

LOG = logging.getLogger(__name__)

TRAITS = (
    "COMPUTE_IMAGE_TYPE_QCOW2",
    "COMPUTE_IMAGE_TYPE_RAW",
    "COMPUTE_NODE",
    "COMPUTE_VOLUME_MULTI_ATTACH",
    port_limit_trait(MAX_NICS),
)


class LibvirtDriver(Driver):
    @classmethod
    def register(cls, conf: cfg.ConfigOpts) -> None:
        conf.register_opts(storage_options.IN_DEFAULT)
        for part in (options, hardware_options, storage_options, device_options):
            conf.register_opts(part.OPTIONS, options.SECTION)
        conf.register_opt(hardware_options.POINTER_MODEL)

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        conf = context.conf
        try:
            records = Records(Path(conf.state_path, "libvirt-guests").absolute())
            if not conf.libvirt.live_migration_socket_dir:
                sockets.relay_folder(conf).mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise SetupError(f"Cannot use state_path: {error}") from error
        self._registry = GuestRegistry(records)
        self._hardware = Hardware(conf)
        self._forwards = PortForwarder()
        self.freezer = Freezer(LONGEST_FREEZE_SECONDS, lambda guest: self._call(guest, "thaw the guest"))
        self._connectors = DeviceConnectors(conf)
        self._connection = Connection(conf.libvirt.connection_uri, conf.libvirt.virt_type, context.changed)
        self._closed = threading.Event()
        self._migrations = OutgoingMigrations(self._call)
        # Last, since another host may call as soon as this listens.
        self.disks = Disks(context, self._on_source_message, lambda: bool(records.keys()), self._files_of)

    def abilities(self) -> frozenset[Ability]:
        return super().abilities() | {Ability.LOCAL_DISKS}

    def witness(self) -> Witness:
        return Witness.MACHINE

    def shows_life(self) -> bool:
        switch = self.context.conf.libvirt.power_switch
        return not (switch and Path(switch).exists())

    def nodes(self) -> Sequence[Node]:
        with self._observing() as hypervisor:
            storage_id = self.disks.storage_id()
            _, memory_mb, cpus, *_ = hypervisor.api.getInfo()
            node_name = self.context.conf.libvirt.node_name
            node = Node(
                id=self.context.sole_node_id,
                name=node_name or hypervisor.api.getHostname(),
                name_may_vary=not node_name,
                hypervisor_type="QEMU",
                resizes_a_copy=True,
                hypervisor_version=hypervisor.api.getVersion(),
                architecture=ARCHITECTURE,
                cpu_info=hypervisor.cpu_info,
                inventory=self.context.inventory(vcpus=cpus, memory_mb=memory_mb, disk_gb=self.disks.total_gb()),
                traits=(*TRAITS, *self._hardware.traits(hypervisor), *map(file_system_trait, contents.file_systems())),
                storage_id=storage_id,
                connector=self._connectors.volumes.connector(),
            )
            return [node]

    def guests(self) -> Sequence[Guest]:
        with self._observing() as hypervisor:
            listed = self._registry.list_all(hypervisor)
            for found in listed:
                power.open_ports(self._forwards, found)
                self._migrations.follow_up(found)
                if found.frozen and found.guest.claim_id:
                    self.freezer.watch(GuestRef(server_id=found.guest.server_id, claim_id=found.guest.claim_id))
            return [found.guest for found in listed]

    def power(self, guest: GuestRef) -> Power:
        with self._observing() as hypervisor:
            found = self._registry.lookup(hypervisor, guest.server_id, guest.claim_id)
            return found.power if found else Power.ABSENT

    def hardware_record(self, guest: GuestRef) -> HardwareRecord | None:
        record = self._registry.record_of(guest)
        if not (record and record.machine):
            return None
        encoded = hardware_record.encode(record.machine)
        with self._call(guest, "count the guest's slots") as call:
            return hotplug.with_limits(call, encoded)

    def spawn(self, guest: GuestRef, node_id: str, spec: GuestSpec) -> None:
        with self._call(guest, "create the guest") as call:
            lifecycle.spawn(call, spec)

    def prepare_rebuild(self, guest: GuestRef, spec: GuestSpec) -> None:
        with self._call(guest, "prepare the rebuild") as call:
            lifecycle.prepare_rebuild(call, spec)

    def rebuild(self, guest: GuestRef, node_id: str, spec: GuestSpec, *, keep_disks: bool, start: bool) -> None:
        with self._call(guest, "rebuild the guest") as call:
            lifecycle.rebuild(call, spec, keep_disks=keep_disks, start=start)

    def destroy(self, guest: GuestRef, *, shared_disks: bool) -> None:
        with self._call(guest, "remove the guest") as call:
            lifecycle.destroy(call, shared_disks=shared_disks)

    def power_on(self, guest: GuestRef) -> None:
        with self._call(guest, "start the guest") as call:
            power.start(call)

    def power_on_paused(self, guest: GuestRef) -> None:
        with self._call(guest, "start the guest") as call:
            power.start(call, paused=True)

    def power_off(self, guest: GuestRef, grace_seconds: int) -> None:
        with self._call(guest, "stop the guest") as call:
            power.stop(call, grace_seconds)

    def pause(self, guest: GuestRef) -> None:
        with self._call(guest, "pause the guest") as call:
            power.pause(call)

    def suspend(self, guest: GuestRef) -> None:
        with self._call(guest, "suspend the guest") as call:
            power.suspend(call)

    def rescue(self, guest: GuestRef, image: Image, spec: GuestSpec, grace_seconds: int) -> None:
        with self._call(guest, "rescue the guest") as call:
            power.rescue(call, image, spec, grace_seconds)

    def snapshot(self, guest: GuestRef, image_id: str) -> None:
        with self._call(guest, "take the snapshot") as call:
            self.disks.snapshot(guest, image_id, call.wait_until_idle().active, self.freezer.quiesced(call))

    def freeze(self, guest: GuestRef) -> None:
        with self._call(guest, "freeze the guest") as call:
            self.freezer.freeze(call)

    def thaw(self, guest: GuestRef) -> None:
        with self._call(guest, "thaw the guest") as call:
            if not self.freezer.thaw(call):
                raise DriverError(THAWED_EARLY)

    def inject_nmi(self, guest: GuestRef, interrupt_id: str) -> None:
        with self._call(guest, "interrupt the guest") as call:
            power.inject_nmi(call, interrupt_id)

    def set_password(self, guest: GuestRef, user: str, password: str) -> None:
        with self._call(guest, "change the password") as call:
            agent.set_password(call, user, password)

    def set_devices(self, guest: GuestRef, vifs: Sequence[Vif], volumes: Sequence[Volume]) -> None:
        with self._call(guest, "change the guest's ports and volumes") as call:
            hotplug.set_devices(call, vifs, volumes)

    def send(self, guest: GuestRef, grace_seconds: int) -> Offer:
        with self._call(guest, "offer the guest") as call:
            return cold.send(call, grace_seconds)

    def receive(self, guest: GuestRef, node_id: str, spec: GuestSpec, offer: Offer, *, copy_disks: bool) -> None:
        with self._call(guest, "receive the guest") as call:
            cold.receive(call, spec, offer, copy_disks=copy_disks)

    def listen(self, guest: GuestRef, node_id: str, spec: GuestSpec, *, copy_disks: bool) -> Offer:
        with self._call(guest, "prepare for the guest") as call:
            return incoming.listen(call, spec, copy_disks=copy_disks)

    def send_live(self, guest: GuestRef, offer: Offer, *, copy_disks: bool, urge: Callable[[], Urge]) -> None:
        self._migrations.send(guest, offer, copy_disks=copy_disks, urge=urge)

    def stop_listening(self, guest: GuestRef) -> None:
        with self._call(guest, "end the migration") as call:
            incoming.stop_listening(call)

    def take_over(self, guest: GuestRef, *, run: bool, keep_memory: bool) -> None:
        with self._call(guest, "take the guest over") as call:
            incoming.take_over(call, run=run, keep_memory=keep_memory)

    def console_log(self, guest: GuestRef, max_bytes: int) -> str:
        def read_as_root(path: Path, offset: int, length: int) -> bytes:
            with self._connection.to("read the console") as hypervisor:
                return console_log.read_through_libvirt(hypervisor.api, path, offset, length)

        with _file_errors("read the console"):
            return console_log.tail(self.disks.console(guest), max_bytes, read_as_root)

    def open_console(self, guest: GuestRef, console: Console) -> socket.socket:
        with self._call(guest, "open the console") as call:
            if not call.require_complete().active:
                raise DriverError("The guest is not running.")
            return consoles.connect(self.context.conf.libvirt.connection_uri, guest.server_id, console)

    def diagnostics(self, guest: GuestRef) -> Diagnostics:
        with self._call(guest, "read the guest's diagnostics") as call:
            found = call.require_complete()
            if not found.active:
                raise DriverError("The guest is not running.")
            return diagnostics.read(found.active, found.machine, found.devices.nics)

    def migration_progress(self, guest: GuestRef) -> Progress | None:
        with self._call(guest, "read the migration's progress") as call:
            found = call.find()
            return diagnostics.progress(found.active) if found and found.active else None

    def describe(self, guest: GuestRef, spec: GuestSpec) -> None:
        with self._call(guest, "describe the guest") as call:
            metadata.describe(call, spec)

    def uptime(self) -> str | None:
        return programs.uptime()

    def cache_image(self, image: Image) -> None:
        with _file_errors("cache the image"):
            self.disks.cache(image)

    def close(self) -> None:
        self._closed.set()
        self.freezer.close()
        self.disks.close()
        self._connection.close()

    def _files_of(self, guest: GuestRef) -> ClaimFiles | None:
        record = self._registry.record_of(guest)
        return record.files if record else None

    def _on_source_message(self, message: str) -> None:
        proof = incoming.SourceLeft.read(message)
        self.take_over(proof.guest, run=proof.run, keep_memory=True)
        self.context.changed()

    @contextlib.contextmanager
    def _call(self, guest: GuestRef, purpose: str) -> Iterator[GuestContext]:
        with _file_errors(purpose), self._connection.to(purpose) as hypervisor:
            self.disks.storage_id()
            parts = (self._registry, self.disks, self._hardware, self._forwards, self._connectors, self._closed)
            yield GuestContext(guest, self.context, hypervisor, *parts)

    @contextlib.contextmanager
    def _observing(self) -> Iterator[Hypervisor]:
        """For reading the host's state.

        A failure raises HostImpaired: it proves nothing about any guest, and this daemon is running, so the machine is
        alive.
        """
        try:
            with _file_errors("report its state"), self._connection.to("report its state") as hypervisor:
                yield hypervisor
        except (DriverError, HypervisorUnavailable) as error:
            if not self.shows_life():
                raise HypervisorUnavailable("The host is switched off.") from error
            raise HostImpaired(str(error)) from error


@contextlib.contextmanager
def _file_errors(purpose: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        LOG.error("Could not %s: %s", purpose, error)
        raise DriverError(f"The host could not {purpose}: {error.strerror}.") from error
