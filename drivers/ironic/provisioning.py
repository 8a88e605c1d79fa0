"""Deploying and undeploying a server. Each step depends on the node's state, so a repeated call continues the work."""

import contextlib
import functools

from wharfinger.common.model import GuestSpec, Power
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.ironic import instance
from wharfinger.drivers.ironic.machine import DEPLOYED, DEPLOYING, FAILED, HELD, Machine, Nic
from wharfinger.drivers.ironic.node_ownership import GuestAbsent, OwnedNode

PROVISION = "/states/provision"


def deploy(node: OwnedNode, spec: GuestSpec, *, again: bool) -> None:
    """Unless `again`, a deploy that an earlier call began counts as this one."""
    machine = node.cache.refresh(node.node_id)
    if machine and machine.has_guest(node.guest):
        if machine.provision_state in DEPLOYING:
            machine = _outcome(node)
            if not again:
                return _require_deployed(node, machine)
        if machine.provision_state in DEPLOYED and not again:
            return None
    check = functools.partial(_claimable, node)
    patch = instance.claim(node.guest, spec, named=node.api.names_instances)
    node.change("assign the node", "PATCH", "", patch, check=check)
    drive = instance.config_drive(node.guest.server_id, spec, _plug(node, spec))
    verb = "active" if node.machine().provision_state == "available" else "rebuild"
    node.change("begin the deploy", "PUT", PROVISION, {"target": verb, "configdrive": drive})
    return _require_deployed(node, _outcome(node))


def undeploy(node: OwnedNode) -> None:
    """Returns once the tenant is off the node, which ironic then goes on to clean."""
    asked = False
    with contextlib.suppress(GuestAbsent):
        for _ in node.polls(no_deadline=False):
            machine = node.cache.refresh(node.node_id)
            if not (machine and (machine.has_guest(node.guest) or machine.half_undeployed)):
                return
            state = machine.provision_state
            if machine.reservation or state in ("deploying", "deleting"):
                continue
            if state in HELD:
                node.attempt("abort its work on the node", "PUT", PROVISION, {"target": "abort"})
            elif asked and state == "error":
                raise node.failure("undeploy the node", machine.last_error)
            elif state in DEPLOYING | DEPLOYED | FAILED:
                asked = node.attempt("undeploy the node", "PUT", PROVISION, {"target": "deleted"})
            else:
                # The disks were never written. Without an undeploy, ironic releases nothing by itself.
                _unplug(node, keep=set())
                node.change("release the node", "PATCH", "", instance.release(named=node.api.names_instances))


def _claimable(node: OwnedNode) -> Machine:
    guest = node.guest
    for _ in node.polls(no_deadline=False):
        holders = node.api.machines(instance_uuid=guest.server_id)
        others = [holder for holder in holders if holder.uuid != node.node_id or not holder.has_guest(guest)]
        # A failed attempt on another node is on its way out, even if its host has yet to begin the undeploy.
        if not any(each.uuid != node.node_id and each.claim_id and each.power is Power.STOPPED for each in others):
            break
    if others:
        raise DriverError("The bare-metal service has another guest of this server.")
    machine = node.cache.refresh(node.node_id)
    if machine is None or (machine.instance_uuid and not machine.has_guest(guest)):
        raise DriverError("The bare-metal node has been taken.")
    if machine.maintenance or not (machine.instance_uuid or machine.in_service):
        raise DriverError("The bare-metal node is out of service.")
    return machine


def _plug(node: OwnedNode, spec: GuestSpec) -> list[Nic]:
    """Have ironic give each port a NIC, and return the node's NICs. Ironic binds the ports itself."""
    attached = _unplug(node, keep={vif.port_id for vif in spec.vifs})
    for vif in spec.vifs:
        if vif.port_id not in attached:
            node.change(f"attach port {vif.port_id}", "POST", "/vifs", {"id": vif.port_id})
    return _nics(node) if spec.vifs else []


def _unplug(node: OwnedNode, keep: set[str]) -> set[str]:
    """Returns the ports that stay attached."""
    attached = {nic.vif_id for nic in _nics(node) if nic.vif_id}
    for port_id in sorted(attached - keep):
        node.change("detach a port", "DELETE", f"/vifs/{port_id}")
    return attached & keep


def _nics(node: OwnedNode) -> list[Nic]:
    return node.api.ports(node.node_id) + node.api.port_groups(node.node_id)


def _outcome(node: OwnedNode) -> Machine:
    return node.wait(lambda machine: machine.provision_state not in DEPLOYING)


def _require_deployed(node: OwnedNode, machine: Machine) -> None:
    if machine.provision_state not in DEPLOYED:
        raise node.failure("deploy the image", f"{machine.provision_state}: {machine.last_error}")
