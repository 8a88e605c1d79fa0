"""Fills in the secrets of an order as it is sent. The stored order only refers to them.

A volume in an order refers to that volume's export to the claim's host. A guest's spec, or a SetPassword, refers to
the operation that has the admin password. Each secret is therefore stored once, and a host never gets the details of an
export that is known to be gone. This code reads the stored form of an action, so that fields from a later release are
sent unchanged.
"""

from typing import Any

from wharfinger.apidb.records.attachment import Phase, VolumeAttachment
from wharfinger.apidb.records.claim import Claim
from wharfinger.apidb.records.operation import Operation
from wharfinger.conductor.engine.server_state import ServerState

Packed = dict[str, Any]

# The fields in which an action has a GuestSpec or a SetDevices.
_NESTED = ("spec", "wanted", "devices")
_PASSWORD = "admin_password"
_PASSWORD_REF = "admin_password_ref"


def resolve(state: ServerState, claim: Claim) -> Packed:
    """Return the claim's pending action as its host must get it. The stored action is not changed.

    The caller has checked `missing_export`. A volume that has no export and is being detached is left out. The password
    is left out if its operation was pre-empted, in which case the order is about to be superseded.
    """
    action, host = claim.order.action or {}, state.site(claim).host
    nested = {name: _resolve_part(state, action[name], host) for name in _NESTED if action.get(name)}
    return _resolve_part(state, action, host) | nested


def missing_export(state: ServerState, claim: Claim) -> VolumeAttachment | None:
    """Return a volume that the claim's order names, but whose export is gone and has not been replaced yet."""
    action, host = claim.order.action or {}, state.site(claim).host
    for item in state.volumes:
        if item.phase is not Phase.DETACHING and host not in item.exports:
            parts = (action, *(action.get(name) or {} for name in _NESTED))
            if any(volume["id"] == item.resource_id for part in parts for volume in part.get("volumes", ())):
                return item
    return None


def password_ref(claim: Claim) -> str | None:
    """Return the ID of the operation whose admin password the claim's pending order needs."""
    ref: str | None = (claim.order.action or {}).get("spec", {}).get(_PASSWORD_REF)
    return ref


def keep_password(state: ServerState, ended: Operation, options: Packed) -> None:
    """An order can outlast its operation, whose `options` are cleared when it ends. Put back what the order needs."""
    if ended.id in map(password_ref, state.claims):
        ended.state = {_PASSWORD: options.get(_PASSWORD)}


def drop_unneeded_passwords(state: ServerState) -> None:
    for operation in state.operations:
        if operation.result and operation.state and operation.id not in map(password_ref, state.claims):
            operation.state = {}


def _resolve_part(state: ServerState, part: Packed, host: str) -> Packed:
    part = dict(part)
    if part.get("volumes"):
        exports = {item.resource_id: item.exports.get(host) for item in state.volumes}
        part["volumes"] = [
            volume | {"export_id": export.id, "connection": export.connection}
            for volume in part["volumes"]
            if (export := exports.get(volume["id"]))
        ]
    if ref := part.pop(_PASSWORD_REF, None):
        part[_PASSWORD] = next((item.state.get(_PASSWORD) for item in state.operations if item.id == ref), None)
    return part
