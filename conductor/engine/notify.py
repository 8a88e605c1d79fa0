"""Creates the notifications about a server, under Nova's event names."""

import functools

from msgspec.structs import replace

from wharfinger.apidb.schema.records import Fault, MigrationStatus, Notification, Operation, VmState
from wharfinger.apidb.servers import commands
from wharfinger.conductor.engine import status
from wharfinger.conductor.engine.server_state import ServerState
from wharfinger.conductor.notifications import payloads

# The operations that Nova knows by another name.
NOVA_NAMES = {
    "attach-interface": "interface_attach",
    "attach-volume": "volume_attach",
    "backup": "snapshot",
    "build": "create",
    "detach-interface": "interface_detach",
    "detach-volume": "volume_detach",
    "live-migrate": "live_migration_pre",
    "migrate": "resize",
    "offload": "shelve_offload",
    "soft-delete": "soft_delete",
    "start": "power_on",
    "stop": "power_off",
}
MOVE_END_EVENTS = {
    MigrationStatus.CONFIRMED: "resize_confirm",
    MigrationStatus.REVERTED: "resize_revert",
    MigrationStatus.COMPLETED: "live_migration_post",
    MigrationStatus.CANCELLED: "live_migration_abort",
}


def operation_started(state: ServerState, operation: Operation) -> None:
    emit(state, operation, f"{_name(operation)}.start")


def operation_ended(state: ServerState, operation: Operation, fault: Fault | None) -> None:
    name, migration = _name(operation), state.migration
    emit_event = functools.partial(emit, state, operation, vm_state=status.idle_vm_state(state))
    if fault:
        rolled_back = operation.kind == commands.LiveMigrate.kind
        emit_event("live_migration_rollback.end" if rolled_back else f"{name}.error", fault)
        return
    if migration and migration.id == operation.id:
        name = MOVE_END_EVENTS.get(migration.status, name)
    emit_event(f"{name}.end")
    if name == "shelve" and state.server.vm_state is VmState.SHELVED_OFFLOADED:
        emit_event("shelve_offload.end")


def emit(
    state: ServerState, operation: Operation, event: str, fault: Fault | None = None, vm_state: VmState | None = None
) -> None:
    if state.settings.notify and operation.kind != commands.ExtendVolume.kind:
        status.update_shown_fields(state)
        kind, more = _payload_details(state, operation)
        server = replace(state.server, vm_state=vm_state or state.server.vm_state)
        _add(state, event, payloads.action(kind, server, operation, fault, **more), failed=fault is not None)


def emit_state_change(state: ServerState) -> None:
    """Compare with the last notification, not with the loaded state, because the API changes states too."""
    server, wanted = state.server, state.settings.notify_on_state_change
    shown = server.vm_state, payloads.task_state(server.task_state) if wanted == "vm_and_task_state" else None
    if state.settings.notify and wanted and shown != server.announced:
        operation = next(reversed(state.operations), None)
        _add(state, "update", payloads.update(server, server.announced or (None, None), operation, state.now))
        server.announced = shown


def _name(operation: Operation) -> str:
    return NOVA_NAMES.get(operation.kind, operation.kind)


def _payload_details(state: ServerState, operation: Operation) -> tuple[str, dict[str, object]]:
    data = operation.state
    match _name(operation):
        case "create":
            return "InstanceCreatePayload", payloads.creation(state.server)
        case "rebuild":
            return "InstanceActionRebuildPayload", {"trusted_image_certificates": None}
        case "rescue":
            return "InstanceActionRescuePayload", {"rescue_image_ref": (data.get("image") or {}).get("id")}
        case "snapshot":
            return "InstanceActionSnapshotPayload", {"snapshot_image_id": data["image_id"]}
        case "volume_attach" | "volume_detach":
            return "InstanceActionVolumePayload", {"volume_id": data["resource_id"]}
    return "InstanceActionPayload", {}


def _add(state: ServerState, event: str, payload: payloads.Payload, *, failed: bool = False) -> None:
    notification = Notification(
        id=state.txn.new_id(),
        event=f"instance.{event}",
        priority="ERROR" if failed else "INFO",
        host=state.server.host,
        payload=payload,
        at=state.now,
    )
    state.txn.notifications.append(notification)
