"""The Hyper-V driver. All guest state is on the Hyper-V host, so the daemon can run anywhere.

A guest is created in this order: folder, files, VM, the mark `whole`. It is removed in reverse order, so whatever an
interrupted call leaves is listed, and is never mistaken for a complete guest.
"""

import base64
import contextlib
import importlib
import logging
import shutil
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from oslo_config import cfg

from wharfinger.common.abilities import Ability
from wharfinger.common.actions import Urge
from wharfinger.common.errors import SetupError
from wharfinger.common.model import GuestSpec, Image, Node, Offer, Power, Witness
from wharfinger.common.reachability import is_silent_machine
from wharfinger.common.readings import CpuReading, Diagnostics, DiskReading, NicReading
from wharfinger.drivers import qemu_img
from wharfinger.drivers.base import (
    Driver,
    DriverContext,
    DriverError,
    Guest,
    GuestRef,
    HostImpaired,
    HypervisorUnavailable,
)
from wharfinger.drivers.hyperv import machine, options
from wharfinger.drivers.hyperv.disks import FORMATS, Disks
from wharfinger.drivers.hyperv.files import Check
from wharfinger.drivers.hyperv.host import ADDRESS, FOLDER, Host
from wharfinger.drivers.hyperv.machine import Machine
from wharfinger.drivers.hyperv.moves import GUEST_NAME, Endpoint, Moves
from wharfinger.drivers.hyperv.transport import Transport

LOG = logging.getLogger(__name__)

TRAITS = (*(f"COMPUTE_IMAGE_TYPE_{name.upper()}" for name in FORMATS), "COMPUTE_NODE", *machine.TRAITS)
QUERY_SECONDS = 120
ASK_SECONDS = 1.0
CONSOLE_FILE_BYTES = 2**20


class HypervDriver(Driver):
    @classmethod
    def register(cls, conf: cfg.ConfigOpts) -> None:
        conf.register_opts(options.OPTIONS, options.SECTION)

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        self._options = given = context.conf.hyperv
        for program in (*qemu_img.PROGRAMS, "xorriso"):
            if not shutil.which(program):
                raise SetupError(f"The Hyper-V driver needs {program}, which is not installed.")
        if not ADDRESS.fullmatch(given.address or ""):
            raise SetupError("[hyperv] address must be a host's name or IPv4 address.")
        if not FOLDER.fullmatch(root := (given.path or "").rstrip("\\/")):
            rule = "of at most 60 characters, and none of *?[]`"
            raise SetupError(rf"[hyperv] path must be a local folder such as D:\Wharfinger, {rule}.")
        if given.vswitch_name and not given.vswitch_networks:
            raise SetupError(
                "Guests on [hyperv] vswitch_name all reach each other, and no security group applies. "
                "Name the networks that may share it in vswitch_networks."
            )
        networks = frozenset(given.vswitch_networks)
        self._switch = machine.Switch(given.vswitch_name, networks) if given.vswitch_name else None
        transport = open_transport(given)
        self._host = Host(transport, given.address, root)
        # A separate session for status queries and console logs, so that long operations do not block them.
        self._watch = Host(transport, given.address, root, sessions=1)
        self._moves = Moves(self._host, transport, given.peers)
        try:
            self._disks = Disks(self._host, Path(context.conf.state_path, "hyperv").absolute(), context.images)
        except OSError as error:
            raise SetupError(f"Cannot use state_path: {error}") from error

    def abilities(self) -> frozenset[Ability]:
        return super().abilities() - (set() if self._options.live_migration else {Ability.LIVE_MIGRATE})

    def witness(self) -> Witness:
        return Witness.DAEMON

    def shows_life(self) -> bool:
        """Windows answers on WinRM's port even if the service hangs."""
        return not is_silent_machine(self._options.address, [self._options.port], ASK_SECONDS)

    def nodes(self) -> Sequence[Node]:
        facts = _query(self._watch, "describe-host")
        major, minor, build = map(int, facts["version"].split(".")[:3])
        node = Node(
            id=self.context.sole_node_id,
            name=self.context.conf.host,
            hypervisor_type="hyperv",
            hypervisor_version=major * 10**7 + minor * 10**6 + build,
            inventory=self.context.inventory(
                vcpus=facts["cpus"], memory_mb=facts["memory_bytes"] // 2**20, disk_gb=facts["disk_bytes"] // 2**30
            ),
            traits=TRAITS,
        )
        return [node]

    def guests(self) -> Sequence[Guest]:
        listed = _query(self._watch, "list-guests")
        ours = [
            Guest(server_id=ids[1], claim_id=ids[2], power=Power(seen["power"]), lost_power=seen["lost_power"])
            for name, seen in sorted(listed["guests"].items())
            if (ids := GUEST_NAME.fullmatch(name))
        ]
        if any(guest.power is Power.RUNNING for guest in ours):
            self._tap_consoles()
        self._disks.prune_if_due()
        return ours + [_foreign(vm) for vm in listed["foreign"]]

    def power(self, guest: GuestRef) -> Power:
        return Power(_query(self._host, "get-power", guest=_name(guest)))

    def spawn(self, guest: GuestRef, node_id: str, spec: GuestSpec) -> None:
        planned = self._plan(spec)
        if not self._open(guest, planned, alone=True):
            self._make_from_image(guest, spec, planned)
        self._start(guest, paused=spec.start_paused)

    def prepare_rebuild(self, guest: GuestRef, spec: GuestSpec) -> None:
        self._disks.base(spec.image, self._plan(spec).disks[0], self._check(guest))

    def rebuild(self, guest: GuestRef, node_id: str, spec: GuestSpec, *, keep_disks: bool, start: bool) -> None:
        _refuse_sharing(keep_disks)
        planned = self._plan(spec)
        self._open(guest, planned, alone=False)
        self._make_from_image(guest, spec, planned)
        if start:
            self._start(guest, paused=spec.start_paused)

    def destroy(self, guest: GuestRef, *, shared_disks: bool) -> None:
        # Claims never share disks here, so a claim's disks are always removed.
        self._moves.block_incoming(_name(guest))
        self._run("remove-guest", "remove the guest", guest)

    def power_on(self, guest: GuestRef) -> None:
        self._start(guest, paused=False)

    def power_off(self, guest: GuestRef, grace_seconds: int) -> None:
        # A booting guest misses the request, so it is repeated.
        deadline, check = time.monotonic() + grace_seconds, self._check(guest)
        while time.monotonic() < deadline and self._run("ask-to-stop", "stop the guest", guest):
            check()
            self._host.wait(ASK_SECONDS)
        self._run("turn-off", "stop the guest", guest)

    def pause(self, guest: GuestRef) -> None:
        self._run("freeze", "pause the guest", guest, power=Power.PAUSED)

    def suspend(self, guest: GuestRef) -> None:
        self._run("freeze", "suspend the guest", guest, power=Power.SUSPENDED)

    def snapshot(self, guest: GuestRef, image_id: str) -> None:
        self._disks.upload(_name(guest), image_id, self._check(guest))

    def send(self, guest: GuestRef, grace_seconds: int) -> Offer:
        self.power_off(guest, grace_seconds)
        self._run("list-disks", "find the guest's disks", guest)
        return self._moves.offer(_name(guest))

    def writes_config_drive(self, spec: GuestSpec, *, moving: bool) -> bool:
        return not spec.no_config_drive

    def receive(self, guest: GuestRef, node_id: str, spec: GuestSpec, offer: Offer, *, copy_disks: bool) -> None:
        _refuse_sharing(not copy_disks)
        planned, source, name = self._plan(spec), Endpoint.of(offer), _name(guest)
        if not self._open(guest, planned, alone=False):
            self._run("clear-guest", "create the guest", guest)
            copied = self._moves.copy_disks(source, name, planned.disks, self._check(guest))
            self._finish(guest, spec, planned, copied)

    def listen(self, guest: GuestRef, node_id: str, spec: GuestSpec, *, copy_disks: bool) -> Offer:
        _refuse_sharing(not copy_disks)
        if self._run("expect-guest", "prepare for the guest", guest, nics=self._plan(spec).nics):
            self._disks.write_config_drive(_name(guest), guest.server_id, spec)
        return self._moves.offer(_name(guest))

    def send_live(self, guest: GuestRef, offer: Offer, *, copy_disks: bool, urge: Callable[[], Urge]) -> None:
        _refuse_sharing(not copy_disks)
        self._moves.send_live(_name(guest), Endpoint.of(offer), urge)

    def stop_listening(self, guest: GuestRef) -> None:
        self._moves.block_incoming(_name(guest))

    def console_log(self, guest: GuestRef, max_bytes: int) -> str:
        data = self._run("read-console", "read the console", guest, bytes=max_bytes)
        return base64.b64decode(data)[-max_bytes:].decode(errors="replace")

    def diagnostics(self, guest: GuestRef) -> Diagnostics:
        facts = self._run("measure", "report diagnostics", guest)
        return Diagnostics(
            driver="hyperv",
            hypervisor="hyperv",
            hypervisor_os="windows",
            uptime_seconds=facts["uptime_seconds"],
            config_drive=facts["config_drive"],
            memory_mb=facts["memory_bytes"] // 2**20,
            cpus=(CpuReading(),) * facts["cpus"],
            disks=(DiskReading(),) * facts["disks"],
            nics=tuple(NicReading(mac=bytes.fromhex(mac).hex(":")) for mac in facts["macs"]),
        )

    def cache_image(self, image: Image) -> None:
        self._disks.base(image, machine.Disk("root", 0), lambda: None)

    def close(self) -> None:
        self._host.close()
        self._watch.close()

    def _run(self, script: str, purpose: str, guest: GuestRef, **request: Any) -> Any:
        return self._host.run(script, purpose, guest=_name(guest), **request)

    def _check(self, guest: GuestRef) -> Check:
        def fail_if_superseded() -> None:
            if self.context.superseded(guest):
                raise DriverError("A newer order interrupted this work.")

        return fail_if_superseded

    def _plan(self, spec: GuestSpec) -> Machine:
        return machine.plan(spec, switch=self._switch, portable_cpu=self._options.limit_cpu_features)

    def _open(self, guest: GuestRef, planned: Machine, *, alone: bool) -> bool:
        """Create the guest's folder, and return whether the guest is already complete."""
        return bool(self._run("open-guest", "create the guest", guest, nics=planned.nics, alone=alone))

    def _make_from_image(self, guest: GuestRef, spec: GuestSpec, planned: Machine) -> None:
        """Any old disks go only once the image is on the host, and is known to fit."""
        base = self._disks.base(spec.image, planned.disks[0], self._check(guest))
        self._run("clear-guest", "create the guest", guest)
        self._disks.make(_name(guest), planned.disks[0], parent=base)
        self._finish(guest, spec, planned, disks_made=1)

    def _finish(self, guest: GuestRef, spec: GuestSpec, planned: Machine, disks_made: int) -> None:
        for disk in planned.disks[disks_made:]:
            self._disks.make(_name(guest), disk)
        self._disks.write_config_drive(_name(guest), guest.server_id, spec)
        self._run("make-vm", "create the guest", guest, machine=planned)

    def _start(self, guest: GuestRef, *, paused: bool) -> None:
        self._run("start", "start the guest", guest, paused=paused)
        self._tap_consoles()

    def _tap_consoles(self) -> None:
        # No guest depends on its log, and the next listing tries again.
        with contextlib.suppress(DriverError, HypervisorUnavailable):
            self._watch.run("tap-consoles", "read the consoles", timeout=QUERY_SECONDS, limit=CONSOLE_FILE_BYTES)


def open_transport(given: cfg.ConfigOpts.GroupAttr) -> Transport:
    try:
        # Only WinRM needs a library.
        transport: Transport = importlib.import_module(f"{__package__}.{given.transport}").transport(given)
    except ImportError as error:
        raise SetupError(f"The WinRM transport needs the extra wharfinger[hyperv] ({error}).") from error
    return transport


def _query(host: Host, script: str, **request: Any) -> Any:
    """Run a status query. A failure proves nothing about any guest."""
    try:
        return host.run(script, "report its state", timeout=QUERY_SECONDS, **request)
    except DriverError as error:
        raise HostImpaired(str(error)) from error


def _name(guest: GuestRef) -> str:
    if not GUEST_NAME.fullmatch(name := f"{guest.server_id}_{guest.claim_id}"):
        raise DriverError("The guest is not on its host.")
    return name


def _foreign(vm: dict[str, str]) -> Guest:
    """A VM that is named like a server is reported as that server."""
    try:
        server_id = str(uuid.UUID(vm["name"]))
    except ValueError:
        server_id = vm["id"]
    return Guest(server_id=server_id, claim_id=None, power=Power(vm["power"]))


def _refuse_sharing(shared: bool) -> None:
    if shared:
        raise DriverError("The Hyper-V driver has no shared storage, so a guest's disks must be copied.")
