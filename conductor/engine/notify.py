"""Decides which of Nova's notifications an operation sends, and when."""

import functools
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from wharfinger.apidb.notifications import scheduling, servers, unversioned, versioned
from wharfinger.apidb.notifications.notifier import Notifier, Payload, no_request
from wharfinger.apidb.records.operation import MigrationStatus, Operation, Signal
from wharfinger.apidb.records.server import Fault, Request, VmState
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.request_spec import RequestSpec
from wharfinger.common.model import Flavor
from wharfinger.common.protocol.messages import Purpose
from wharfinger.conductor.engine import status
from wharfinger.conductor.engine.server_state import ServerState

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
    "restart": "power_on",
    "soft-delete": "soft_delete",
    "start": "power_on",
    "stop": "power_off",
}
# Nova has no events for these.
WITHOUT_EVENTS = (commands.ExtendVolume.kind, commands.ChangePassword.kind)
# The events that an operation starts with, by its name in Nova, if NAME.start is not the only one.
START_EVENTS = {
    "delete": "delete.start shutdown.start",
    "evacuate": "evacuate evacuate.start rebuild_scheduled rebuild.start",
    "resize": "resize_prep.start resize.start",
}
# Likewise for a success. A move's events depend on how its migration has ended.
END_EVENTS = {
    "delete": "shutdown.end delete.end",
    "evacuate": "rebuild.end evacuate.end",
    MigrationStatus.CONFIRMED: "resize_confirm.end",
    MigrationStatus.REVERTED: "resize_revert.end",
    MigrationStatus.COMPLETED: "live_migration_post_dest.end live_migration_post.end",
    MigrationStatus.CANCELLED: "live_migration_abort.end",
}
ERROR_EVENTS = {"evacuate": "rebuild.error evacuate.error", "live_migration_pre": "live_migration_rollback.end"}
# The events that are sent before a step, by the operation's name in Nova and the step's stored name.
STEP_EVENTS = {
    ("rebuild", "prepare"): "rebuild_scheduled",
    ("resize", "send"): "resize_prep.end",
    ("resize", "start"): "resize_finish.start",
    ("resize", "confirm"): "resize_confirm.start",
    ("resize", "reach_source"): "resize_revert.start",
    ("live_migration_pre", "copy"): "live_migration_pre.end",
    ("live_migration_pre", "hurry"): "live_migration_force_complete.start live_migration_force_complete.end",
    ("live_migration_pre", "arrive"): "live_migration_post.start live_migration_post_dest.start",
    ("live_migration_pre", "stay"): "live_migration_rollback.start",
    ("shelve", "offload"): "shelve_offload.start",
}
# Nova's names for the conductor's part of the operations that need a host.
TASKS = {"create": "build_instances", "evacuate": "rebuild_server", "rebuild": "rebuild_server"} | dict.fromkeys(
    ("resize", "live_migration_pre"), "migrate_server"
)
# The method of Nova's compute manager that carries out an operation, if it is not KIND_instance.
METHODS = {
    "attach-interface": "attach_interface",
    "attach-volume": "attach_volume",
    "build": "build_and_run_instance",
    "change-password": "set_admin_password",
    "detach-interface": "detach_interface",
    "detach-volume": "detach_volume",
    "evacuate": "rebuild_instance",
    "extend-volume": "extend_volume",
    "live-migrate": "live_migration",
    "migrate": "resize_instance",
    "offload": "shelve_offload_instance",
    "restart": "start_instance",
    "trigger_crash_dump": "trigger_crash_dump",
}


def operation_started(state: ServerState, operation: Operation) -> None:
    if state.settings.notifications.enabled:
        name = _name(operation)
        emit(state, operation, START_EVENTS.get(name, f"{name}.start").split())


def step_started(state: ServerState, operation: Operation, step: str) -> None:
    events = STEP_EVENTS.get((_name(operation), step)) if state.settings.notifications.enabled else None
    # An abort has its own events.
    if events and not (operation.signal is Signal.ABORT and "rollback" in events):
        emit(state, operation, events.split())
        if "rollback" in events and _had_destination(state):
            emit(state, operation, ["live_migration_rollback_dest.start"])


def host_search(state: ServerState, spec: RequestSpec, phase: str) -> None:
    """As in Nova, a search that finds no host has no `end`."""
    if state.settings.notifications.enabled:
        scheduling.select_destinations(notifier(state, state.operation), state.server, spec, phase)


def signal_received(state: ServerState, operation: Operation) -> None:
    if operation.kind == commands.LiveMigrate.kind and operation.signal is Signal.ABORT:
        emit(state, operation, ["live_migration_abort.start"])
    elif operation.signal is Signal.EVACUATE:
        emit(state, operation, ["evacuate"])


def operation_ended(state: ServerState, operation: Operation, fault: Fault | None) -> None:
    if not state.settings.notifications.enabled:
        return
    name, vm_state = _name(operation), status.idle_vm_state(state)
    # A consumer that forgets a server at `delete.end` would learn of it again from a later update.
    emit_state_change(state, vm_state)
    emit_events = functools.partial(emit, state, operation, vm_state=vm_state)
    if fault:
        server, sender = replace(state.server, vm_state=vm_state), notifier(state, operation)
        servers.exception(sender, server, METHODS.get(operation.kind, f"{operation.kind}_instance"), fault)
        if name in TASKS:
            scheduling.task_failed(sender, server, _request_spec(state, operation), TASKS[name], fault)
        if name == "live_migration_pre" and _had_destination(state):
            emit_events(["live_migration_rollback_dest.end"])
        emit_events(ERROR_EVENTS.get(name, f"{name}.error").split(), fault)
        return
    outcome = state.migration.status if state.migration and state.migration.id == operation.id else ""
    emit_events((END_EVENTS.get(name) or END_EVENTS.get(outcome, f"{name}.end")).split())
    if name == "shelve" and state.server.vm_state is VmState.SHELVED_OFFLOADED:
        emit_events(["shelve_offload.end"])


def emit(
    state: ServerState,
    operation: Operation,
    events: Iterable[str],
    fault: Fault | None = None,
    vm_state: VmState | None = None,
) -> None:
    if state.settings.notifications.enabled and operation.kind not in WITHOUT_EVENTS:
        status.update_shown_fields(state)
        server = replace(state.server, vm_state=vm_state or state.server.vm_state)
        for event in events:
            servers.action(notifier(state, operation), server, event, fault, *_details(state, operation, event))


def emit_state_change(state: ServerState, vm_state: VmState | None = None) -> None:
    """Compare with the last notification, not with the loaded state, because the API changes states too."""
    if wanted := state.settings.notifications.on_state_change:
        status.update_shown_fields(state)
        server = replace(state.server, vm_state=vm_state or state.server.vm_state)
        shown = server.vm_state, versioned.task_state(server.task_state) if wanted == "vm_and_task_state" else None
        if shown != server.announced:
            servers.update(notifier(state), server, server.announced or (None, None))
            state.server.announced = shown


def notifier(state: ServerState, operation: Operation | None = None) -> Notifier:
    """A notifier for the request of this operation, or else for that of the server's latest."""
    request = no_request(state.now)
    if cause := operation or next(reversed(state.operations), None):
        request = Request(id=cause.request_id, user_id=cause.user_id, project_id=cause.project_id, now=state.now)
    return Notifier(state.settings.notifications, request, state.txn.new_id, state.txn.notifications.append)


def _name(operation: Operation) -> str:
    return NOVA_NAMES.get(operation.kind, operation.kind)


def _had_destination(state: ServerState) -> bool:
    return bool(state.migration and state.migration.dest_host)


def _request_spec(state: ServerState, operation: Operation) -> RequestSpec:
    """An operation's options have the same names as those of its request for a host. No payload shows the purpose."""
    rest: Payload = {"purpose": Purpose.BUILD, "zone": state.server.pinned_zone}
    return msgspec.convert(operation.state | rest, RequestSpec)


def _details(state: ServerState, operation: Operation, event: str) -> tuple[str, Payload, Payload]:
    """The name of the event's versioned payload, that payload's extra fields, and those of the unversioned one."""
    data, server = operation.state, state.server
    image = data.get("image") or {"id": None, "name": server.image.name}
    named_image = {"image_name": image.get("name", "")}
    match event.partition(".")[0]:
        case "create":
            result = {"message": "Success"} if event == "create.end" else {}
            return "InstanceCreatePayload", versioned.creation(server), named_image | result
        case "rebuild" | "rebuild_scheduled":
            return "InstanceActionRebuildPayload", {"trusted_image_certificates": None}, named_image
        case "rescue":
            old = {"rescue_image_name": named_image["image_name"]}
            return "InstanceActionRescuePayload", {"rescue_image_ref": image["id"]}, old
        case "resize_prep":
            flavor = msgspec.convert(data["flavor"], Flavor) if data.get("flavor") else server.flavor
            old = {"new_instance_type": flavor.name, "new_instance_type_id": unversioned.flavor_number(flavor)}
            return "InstanceActionResizePrepPayload", {"new_flavor": versioned.flavor_payload(flavor)}, old
        case "snapshot":
            return "InstanceActionSnapshotPayload", {"snapshot_image_id": data["image_id"]}, {}
        case "volume_attach" | "volume_detach":
            volume = {"volume_id": data["resource_id"]}
            return "InstanceActionVolumePayload", volume, volume
    return "InstanceActionPayload", {}, {}
