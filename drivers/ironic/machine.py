"""A node as ironic shows it, and what its states mean."""

from typing import Any

import msgspec

from wharfinger.common.model import Power
from wharfinger.drivers.base import Guest, GuestRef

# In instance_info, which is written and cleared together with instance_uuid. `extra` is neither, and any member of the
# project that leases the node may change it.
CLAIM_KEY = "wharfinger_claim"

ON, OFF = "power on", "power off"

DEPLOYING = frozenset({"deploying", "wait call-back", "deploy hold"})
# The tenant's system is on the disks. All but the first are an operator's doing.
DEPLOYED = frozenset({
    "active", "rescuing", "rescue wait", "rescue", "rescue failed", "unrescuing", "unrescue failed",
    "servicing", "service wait", "service hold", "service failed",
})  # fmt: skip
FAILED = frozenset({"deploy failed", "error"})
# Ironic neither undeploys a node in these, nor ends them by itself. They can be aborted.
HELD = frozenset({"deploy hold", "service hold"})


class Machine(msgspec.Struct, frozen=True, kw_only=True):
    """Only these fields are asked for."""

    uuid: str
    provision_state: str | None
    power_state: str | None
    target_power_state: str | None
    # The conductor that has the node's lock.
    reservation: str | None
    last_error: str | None
    maintenance: bool | None
    retired: bool | None
    instance_uuid: str | None
    instance_info: dict[str, Any] | None
    resource_class: str | None
    properties: dict[str, Any] | None
    traits: list[str] | None
    conductor_group: str | None
    shard: str | None

    @property
    def claim_id(self) -> str | None:
        """None unless an order put the present instance here."""
        match (self.instance_info or {}).get(CLAIM_KEY):
            case {"server": str(server_id), "id": str(claim_id)} if server_id == self.instance_uuid:
                return claim_id
        return None

    def has_guest(self, guest: GuestRef) -> bool:
        return (self.instance_uuid, self.claim_id) == (guest.server_id, guest.claim_id)

    @property
    def in_service(self) -> bool:
        """Whether it can take a guest, or has one of ours and nothing wrong with it."""
        if self.maintenance or self.retired:
            return False
        if self.instance_uuid:
            return bool(self.claim_id) and self.provision_state in ("available", *DEPLOYING, *DEPLOYED)
        # Without a power state, ironic has not reached the node's controller.
        return self.provision_state == "available" and self.power_state in (ON, OFF)

    @property
    def half_undeployed(self) -> bool:
        """Ironic forgets the instance even if its undeploy fails. The tenant's system may then still run."""
        return self.instance_uuid is None and self.provision_state in ("deleting", "error")

    @property
    def power(self) -> Power:
        """A deployed node whose controller does not answer may well be running. During a deploy only the agent runs."""
        has_system = self.provision_state in (*DEPLOYED, "error")
        return Power.RUNNING if has_system and self.power_state != OFF else Power.STOPPED

    @property
    def guest(self) -> Guest | None:
        if self.instance_uuid is None:
            return None
        return Guest(server_id=self.instance_uuid, claim_id=self.claim_id, power=self.power, node_id=self.uuid)


class Nic(msgspec.Struct, frozen=True, kw_only=True):
    """One of ironic's ports, or one of its port groups, which is a bond of ports."""

    uuid: str
    address: str | None
    internal_info: dict[str, Any]
    portgroup_uuid: str | None = None
    mode: str | None = None
    properties: dict[str, Any] = {}

    @property
    def vif_id(self) -> str | None:
        return self.internal_info.get("tenant_vif_port_id")
