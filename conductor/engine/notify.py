"""Which notifications a server's life gives rise to, under Nova's names."""

import functools

from msgspec.structs import replace

from wharfinger.apidb.schema.records import Fault, MigrationStatus, Operation, VmState
from wharfinger.apidb.servers import kinds
from wharfinger.apidb.servers.notifications import Notification
from wharfinger.conductor.engine import reconcile_idle
from wharfinger.conductor.engine.server_state import ServerState
from wharfinger.conductor.notifications import payloads

# The operations that Nova knows by another name.
NAMES = {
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
MOVE_ENDINGS = {
    MigrationStatus.CONFIRMED: "resize_confirm",
    MigrationStatus.REVERTED: "resize_revert",
    MigrationStatus.COMPLETED: "live_migration_post",
    MigrationStatus.CANCELLED: "live_migration_abort",
}


def began(state: ServerState, operation: Operation) -> None:
    announce(state, operation, f"{_name(operation)}.start")


def ended(state: ServerState, operation: Operation, fault: Fault | None) -> None:
    name, migration = _name(operation), state.migration
    tell = functools.partial(announce, state, operation, vm_state=reconcile_idle.state_at_rest(state))
    if fault:
        rolled_back = operation.kind == kinds.LIVE_MIGRATE.operation
        tell("live_migration_rollback.end" if rolled_back else f"{name}.error", fault)
        return
    if migration and migration.id == operation.id:
        name = MOVE_ENDINGS.get(migration.status, name)
    tell(f"{name}.end")
    if name == "shelve" and state.server.vm_state is VmState.SHELVED_OFFLOADED:
        tell("shelve_offload.end")


def announce(
    state: ServerState, operation: Operation, event: str, fault: Fault | None = None, vm_state: VmState | None = None
) -> None:
    if state.settings.notify and operation.kind != kinds.EXTEND_VOLUME.operation:
        reconcile_idle.show_facts(state)
        kind, more = _particulars(state, operation)
        server = replace(state.server, vm_state=vm_state or state.server.vm_state)
        _add(state, event, payloads.action(kind, server, operation, fault, **more), failed=fault is not None)


def note_state(state: ServerState) -> None:
    """Against what was last announced, and not what was loaded: the API changes states too."""
    server, wanted = state.server, state.settings.notify_on_state_change
    shown = server.vm_state, payloads.task_state(server.task_state) if wanted == "vm_and_task_state" else None
    if state.settings.notify and wanted and shown != server.announced:
        operation = next(reversed(state.operations), None)
        _add(state, "update", payloads.update(server, server.announced or (None, None), operation, state.now))
        server.announced = shown


def _name(operation: Operation) -> str:
    return NAMES.get(operation.kind, operation.kind)


def _particulars(state: ServerState, operation: Operation) -> tuple[str, dict[str, object]]:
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
    news = Notification(
        id=state.txn.new_id(),
        event=f"instance.{event}",
        priority="ERROR" if failed else "INFO",
        host=state.server.host,
        payload=payload,
        at=state.now,
    )
    state.txn.notifications.append(news)
