"""Putting a server on a node, and taking it off. Each step goes by the node's state, so a repeat carries on."""

import contextlib
import functools

from wharfinger.common.model import GuestSpec, Power
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.ironic import instance
from wharfinger.drivers.ironic.machine import DEPLOYED, DEPLOYING, FAILED, HELD, Machine, Nic
from wharfinger.drivers.ironic.node_ownership import Absent, Tenancy

PROVISION = "/states/provision"


def deploy(tenancy: Tenancy, spec: GuestSpec, *, again: bool) -> None:
    """Unless `again`, a deploy that an earlier call began counts as this one."""
    machine = tenancy.fleet.look_at(tenancy.node_id)
    if machine and machine.carries(tenancy.guest):
        if machine.provision_state in DEPLOYING:
            machine = _outcome(tenancy)
            if not again:
                return _require_deployed(tenancy, machine)
        if machine.provision_state in DEPLOYED and not again:
            return None
    check = functools.partial(_claimable, tenancy)
    patch = instance.claim(tenancy.guest, spec, named=tenancy.api.names_instances)
    tenancy.change("assign the node", "PATCH", "", patch, check=check)
    drive = instance.config_drive(tenancy.guest.server_id, spec, _plug(tenancy, spec))
    verb = "active" if tenancy.machine().provision_state == "available" else "rebuild"
    tenancy.change("begin the deploy", "PUT", PROVISION, {"target": verb, "configdrive": drive})
    return _require_deployed(tenancy, _outcome(tenancy))


def undeploy(tenancy: Tenancy) -> None:
    """Returns once the tenant is off the node, which ironic then goes on to clean."""
    asked = False
    with contextlib.suppress(Absent):
        for _ in tenancy.looks(patient=False):
            machine = tenancy.fleet.look_at(tenancy.node_id)
            if not (machine and (machine.carries(tenancy.guest) or machine.half_undeployed)):
                return
            state = machine.provision_state
            if machine.reservation or state in ("deploying", "deleting"):
                continue
            if state in HELD:
                tenancy.attempt("abort its work on the node", "PUT", PROVISION, {"target": "abort"})
            elif asked and state == "error":
                raise tenancy.failure("undeploy the node", machine.last_error)
            elif state in DEPLOYING | DEPLOYED | FAILED:
                asked = tenancy.attempt("undeploy the node", "PUT", PROVISION, {"target": "deleted"})
            else:
                # The disks were never written. Without an undeploy, ironic lets go of nothing by itself.
                _unplug(tenancy, keep=set())
                tenancy.change("release the node", "PATCH", "", instance.release(named=tenancy.api.names_instances))


def _claimable(tenancy: Tenancy) -> Machine:
    guest = tenancy.guest
    for _ in tenancy.looks(patient=False):
        holders = tenancy.api.machines(instance_uuid=guest.server_id)
        rivals = [holder for holder in holders if holder.uuid != tenancy.node_id or not holder.carries(guest)]
        # A failed attempt on another node is on its way out, even if its host has yet to begin the undeploy.
        if not any(each.uuid != tenancy.node_id and each.claim_id and each.power is Power.STOPPED for each in rivals):
            break
    if rivals:
        raise DriverError("The bare-metal service has another guest of this server.")
    machine = tenancy.fleet.look_at(tenancy.node_id)
    if machine is None or (machine.instance_uuid and not machine.carries(guest)):
        raise DriverError("The bare-metal node has been taken.")
    if machine.maintenance or not (machine.instance_uuid or machine.in_service):
        raise DriverError("The bare-metal node is out of service.")
    return machine


def _plug(tenancy: Tenancy, spec: GuestSpec) -> list[Nic]:
    """Have ironic give each port a NIC, and return the node's NICs. Ironic binds the ports itself."""
    attached = _unplug(tenancy, keep={vif.port_id for vif in spec.vifs})
    for vif in spec.vifs:
        if vif.port_id not in attached:
            tenancy.change(f"attach port {vif.port_id}", "POST", "/vifs", {"id": vif.port_id})
    return _nics(tenancy) if spec.vifs else []


def _unplug(tenancy: Tenancy, keep: set[str]) -> set[str]:
    """Returns the ports that stay attached."""
    attached = {nic.vif_id for nic in _nics(tenancy) if nic.vif_id}
    for port_id in sorted(attached - keep):
        tenancy.change("detach a port", "DELETE", f"/vifs/{port_id}")
    return attached & keep


def _nics(tenancy: Tenancy) -> list[Nic]:
    return tenancy.api.ports(tenancy.node_id) + tenancy.api.port_groups(tenancy.node_id)


def _outcome(tenancy: Tenancy) -> Machine:
    return tenancy.wait(lambda machine: machine.provision_state not in DEPLOYING)


def _require_deployed(tenancy: Tenancy, machine: Machine) -> None:
    if machine.provision_state not in DEPLOYED:
        raise tenancy.failure("deploy the image", f"{machine.provision_state}: {machine.last_error}")
