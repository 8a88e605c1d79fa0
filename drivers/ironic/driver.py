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
from wharfinger.drivers.ironic.node_cache import NodeCache
from wharfinger.drivers.ironic.node_ownership import GuestAbsent, OwnedNode


class IronicDriver(Driver):
    @classmethod
    def register(cls, conf: cfg.ConfigOpts) -> None:
        options.register(conf)

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        instance.require_iso_writer()
        self._api = Api(context.conf)
        self._cache = NodeCache(self._api, context.conf)
        self._closing = threading.Event()

    def abilities(self) -> frozenset[Ability]:
        """No evacuation: a node keeps running when its daemon dies, and another daemon takes it over."""
        return frozenset({Ability.REBUILD})

    def nodes(self) -> Sequence[Node]:
        return [node for machine in self._cache.machines() if (node := inventory.describe(machine))]

    def guests(self) -> Sequence[Guest]:
        return [guest for machine in self._cache.machines() if (guest := machine.guest)]

    def power(self, guest: GuestRef) -> Power:
        try:
            return self._owned_node(guest).machine().power
        except GuestAbsent:
            return Power.ABSENT

    def writes_config_drive(self, spec: GuestSpec, *, moving: bool) -> bool:
        return True

    def spawn(self, guest: GuestRef, node_id: str, spec: GuestSpec) -> None:
        node = self._owned_node(guest, node_id)
        provisioning.deploy(node, spec, again=False)
        _boot(node)

    def rebuild(self, guest: GuestRef, node_id: str, spec: GuestSpec, *, keep_disks: bool, start: bool) -> None:
        if keep_disks:
            raise DriverError("A bare-metal node cannot be rebuilt with its disks kept.")
        node = self._owned_node(guest, node_id)
        provisioning.deploy(node, spec, again=True)
        if start:
            _boot(node)
        else:
            power.turn_off(node, spec.image.shutdown_timeout(self.context.conf.shutdown_timeout))

    def destroy(self, guest: GuestRef, *, shared_disks: bool) -> None:
        with contextlib.suppress(GuestAbsent):
            provisioning.undeploy(self._owned_node(guest))

    def power_on(self, guest: GuestRef) -> None:
        power.turn_on(self._owned_node(guest))

    def power_off(self, guest: GuestRef, grace_seconds: int) -> None:
        power.turn_off(self._owned_node(guest), grace_seconds)

    def reboot(self, guest: GuestRef, grace_seconds: int) -> None:
        power.reboot(self._owned_node(guest), grace_seconds)

    def close(self) -> None:
        self._closing.set()
        self._api.close()

    def _owned_node(self, guest: GuestRef, node_id: str | None = None) -> OwnedNode:
        node_id = node_id or guest.node_id
        if node_id is None:
            # Ironic lets an instance be on one node at most.
            node_id = next((holder.uuid for holder in self._api.machines(instance_uuid=guest.server_id)), None)
        if node_id is None:
            raise GuestAbsent
        return OwnedNode(self.context, self._api, self._cache, self._closing, guest, node_id)


def _boot(node: OwnedNode) -> None:
    """A deploy leaves the node on, as a rule."""
    if node.machine().power_state != ON:
        power.turn_on(node)
