"""The notifications about a server, in both formats."""

from collections.abc import Mapping

from wharfinger.apidb.notifications import unversioned, versioned
from wharfinger.apidb.notifications.notifier import Notifier, Payload
from wharfinger.apidb.notifications.periods import Period
from wharfinger.apidb.schema.records import Fault, Server, VmState


def action(
    notifier: Notifier,
    server: Server,
    event: str,
    fault: Fault | None = None,
    kind: str = "InstanceActionPayload",
    versioned_fields: Mapping[str, object] = {},
    unversioned_fields: Mapping[str, object] = {},
) -> None:
    """`event` is the versioned name without `instance.`, and `kind` is the name of its payload."""

    def new() -> Payload:
        cause = fault and versioned.fault_payload(fault, event.partition(".")[0])
        return versioned.instance(kind, server, notifier.request, fault=cause, **versioned_fields)

    def old() -> Payload:
        return unversioned.instance(server, **unversioned_fields) | (unversioned.fault_fields(fault) if fault else {})

    notifier.versioned(f"instance.{event}", new, compute_host=server.host, failed=fault is not None)
    if name := unversioned.NAMES.get(event):
        notifier.unversioned(f"compute.instance.{name}", old, compute_host=server.host, failed=name.endswith("error"))


def task_failed(notifier: Notifier, server: Server, task: str, fault: Fault) -> None:
    """`task` is Nova's name for the conductor's part of an operation, such as `build_instances`."""
    state = server.vm_state

    def new() -> Payload:
        reason = versioned.fault_payload(fault, task)
        return versioned.nova_object(
            "ComputeTaskPayload", instance_uuid=server.id, request_spec=None, state=state, reason=reason
        )

    def old() -> Payload:
        properties = {"uuid": server.id, "project_id": server.project_id, "user_id": server.user_id}
        request = {"request_spec": {"instance_properties": properties}, "instance_properties": properties}
        return {**request, "instance_id": server.id, "state": state, "method": task, "reason": fault.message}

    notifier.versioned(f"compute_task.{task}.error", new, failed=True)
    notifier.unversioned(f"compute_task.{task}", old, publisher=f"compute_task.{notifier.settings.host}", failed=True)


def update(
    notifier: Notifier, server: Server, before: tuple[VmState | None, str | None], old_name: str | None = None
) -> None:
    """`before` is the earlier VM state and task state."""
    now = notifier.request.now
    period = Period(notifier.settings.schedule.around(now).beginning, now)
    states = {
        "old_state": before[0],
        "state": server.vm_state,
        "old_task_state": versioned.task_state(before[1]),
        "new_task_state": versioned.task_state(server.task_state),
    }

    def new() -> Payload:
        return versioned.instance(
            "InstanceUpdatePayload",
            server,
            notifier.request,
            state_update=versioned.nova_object("InstanceStateUpdatePayload", **states),
            audit_period=versioned.audit_period(period),
            old_display_name=old_name,
            tags=server.tags,
        )

    def old() -> Payload:
        beginning, ending = map(unversioned.iso_time, period)
        payload = unversioned.instance(server, audit_period_beginning=beginning, audit_period_ending=ending, **states)
        return payload | ({"old_display_name": old_name} if old_name else {})

    notifier.versioned("instance.update", new, compute_host=server.host)
    notifier.unversioned("compute.instance.update", old, compute_host=server.host)


def edited(notifier: Notifier, before: Server, server: Server) -> None:
    """As in Nova, a change of tags is sent even without `notify_on_state_change`."""
    if notifier.settings.enabled and (notifier.settings.on_state_change or server.tags != before.tags):
        update(
            notifier, server, (before.vm_state, before.task_state), None if server.name == before.name else before.name
        )


def exists(notifier: Notifier, server: Server, period: Period) -> None:
    def new() -> Payload:
        audited = versioned.audit_period(period)
        return versioned.instance("InstanceExistsPayload", server, notifier.request, audit_period=audited)

    def old() -> Payload:
        beginning, ending = map(unversioned.spaced_time, period)
        return unversioned.instance(server, audit_period_beginning=beginning, audit_period_ending=ending)

    notifier.versioned("instance.exists", new, compute_host=server.host)
    notifier.unversioned("compute.instance.exists", old, compute_host=server.host)
