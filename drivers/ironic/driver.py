"""The driver of a host whose nodes are ironic's."""

import contextlib
import threading
from collections.abc import Sequence

from oslo_config import cfg

from wharfinger.common.abilities import Ability
from wharfinger.common.model import GuestSpec, Node, Power
from wharfinger.drivers.base import Driver, DriverContext, DriverError, Guest, GuestRef
from wharfinger.drivers.ironic import instance, inventory, options, power, provisioning
from wharfinger.drivers.ironic.api import Api
from wharfinger.drivers.ironic.machine import ON
from wharfinger.drivers.ironic.node_cache import Fleet
from wharfinger.drivers.ironic.node_ownership import Absent, Tenancy


class IronicDriver(Driver):
    @classmethod
    def register(cls, conf: cfg.ConfigOpts) -> None:
        options.register(conf)

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        instance.require_iso_writer()
        self._api = Api(context.conf)
        self._fleet = Fleet(self._api, context.conf)
        self._closing = threading.Event()

    def abilities(self) -> frozenset[Ability]:
        """No evacuation: a node runs on when its daemon dies, and passes to another."""
        return frozenset({Ability.REBUILD})

    def nodes(self) -> Sequence[Node]:
        return [node for machine in self._fleet.machines() if (node := inventory.describe(machine))]

    def guests(self) -> Sequence[Guest]:
        return [guest for machine in self._fleet.machines() if (guest := machine.guest)]

    def power(self, guest: GuestRef) -> Power:
        try:
            return self._tenancy(guest).machine().power
        except Absent:
            return Power.ABSENT

    def spawn(self, guest: GuestRef, node_id: str, spec: GuestSpec) -> None:
        tenancy = self._tenancy(guest, node_id)
        provisioning.deploy(tenancy, spec, again=False)
        _boot(tenancy)

    def rebuild(self, guest: GuestRef, node_id: str, spec: GuestSpec, *, keep_disks: bool, start: bool) -> None:
        if keep_disks:
            raise DriverError("A bare-metal node cannot be rebuilt with its disks kept.")
        tenancy = self._tenancy(guest, node_id)
        provisioning.deploy(tenancy, spec, again=True)
        if start:
            _boot(tenancy)
        else:
            power.turn_off(tenancy, spec.image.shutdown_timeout(self.context.conf.shutdown_timeout))

    def destroy(self, guest: GuestRef, *, shared_disks: bool) -> None:
        with contextlib.suppress(Absent):
            provisioning.undeploy(self._tenancy(guest))

    def power_on(self, guest: GuestRef) -> None:
        power.turn_on(self._tenancy(guest))

    def power_off(self, guest: GuestRef, grace_seconds: int) -> None:
        power.turn_off(self._tenancy(guest), grace_seconds)

    def reboot(self, guest: GuestRef, grace_seconds: int) -> None:
        power.reboot(self._tenancy(guest), grace_seconds)

    def close(self) -> None:
        self._closing.set()
        self._api.close()

    def _tenancy(self, guest: GuestRef, node_id: str | None = None) -> Tenancy:
        node_id = node_id or guest.node_id
        if node_id is None:
            # Ironic lets an instance be on one node at most.
            node_id = next((holder.uuid for holder in self._api.machines(instance_uuid=guest.server_id)), None)
        if node_id is None:
            raise Absent
        return Tenancy(self.context, self._api, self._fleet, self._closing, guest, node_id)


def _boot(tenancy: Tenancy) -> None:
    """A deploy leaves the node on, as a rule."""
    if tenancy.machine().power_state != ON:
        power.turn_on(tenancy)
