"""Which notifications a server's life gives rise to, under Nova's names."""

import functools

from msgspec.structs import replace

from wharfinger.apidb import kinds
from wharfinger.apidb.notifications import Notification
from wharfinger.apidb.records import Fault, MigrationStatus, Operation, VmState
from wharfinger.conductor import resting
from wharfinger.conductor.account import Account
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


def began(account: Account, operation: Operation) -> None:
    announce(account, operation, f"{_name(operation)}.start")


def ended(account: Account, operation: Operation, fault: Fault | None) -> None:
    name, migration = _name(operation), account.migration
    tell = functools.partial(announce, account, operation, state=resting.state_at_rest(account))
    if fault:
        rolled_back = operation.kind == kinds.LIVE_MIGRATE.operation
        tell("live_migration_rollback.end" if rolled_back else f"{name}.error", fault)
        return
    if migration and migration.id == operation.id:
        name = MOVE_ENDINGS.get(migration.status, name)
    tell(f"{name}.end")
    if name == "shelve" and account.server.vm_state is VmState.SHELVED_OFFLOADED:
        tell("shelve_offload.end")


def announce(
    account: Account, operation: Operation, event: str, fault: Fault | None = None, state: VmState | None = None
) -> None:
    if account.settings.notify and operation.kind != kinds.EXTEND_VOLUME.operation:
        resting.show_facts(account)
        kind, more = _particulars(account, operation)
        server = replace(account.server, vm_state=state or account.server.vm_state)
        _add(account, event, payloads.action(kind, server, operation, fault, **more), failed=fault is not None)


def note_state(account: Account) -> None:
    """Against what was last announced, and not what was loaded: the API changes states too."""
    server, wanted = account.server, account.settings.notify_on_state_change
    state = server.vm_state, payloads.task_state(server.task_state) if wanted == "vm_and_task_state" else None
    if account.settings.notify and wanted and state != server.announced:
        operation = next(reversed(account.operations), None)
        _add(account, "update", payloads.update(server, server.announced or (None, None), operation, account.now))
        server.announced = state


def _name(operation: Operation) -> str:
    return NAMES.get(operation.kind, operation.kind)


def _particulars(account: Account, operation: Operation) -> tuple[str, dict[str, object]]:
    state = operation.state
    match _name(operation):
        case "create":
            return "InstanceCreatePayload", payloads.creation(account.server)
        case "rebuild":
            return "InstanceActionRebuildPayload", {"trusted_image_certificates": None}
        case "rescue":
            return "InstanceActionRescuePayload", {"rescue_image_ref": (state.get("image") or {}).get("id")}
        case "snapshot":
            return "InstanceActionSnapshotPayload", {"snapshot_image_id": state["image_id"]}
        case "volume_attach" | "volume_detach":
            return "InstanceActionVolumePayload", {"volume_id": state["resource_id"]}
    return "InstanceActionPayload", {}


def _add(account: Account, event: str, payload: payloads.Payload, *, failed: bool = False) -> None:
    news = Notification(
        id=account.turn.new_id(),
        event=f"instance.{event}",
        priority="ERROR" if failed else "INFO",
        host=account.server.host,
        payload=payload,
        at=account.now,
    )
    account.turn.notifications.append(news)
