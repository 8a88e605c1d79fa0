"""The notifications about a server, in both formats."""

from collections.abc import Mapping

from wharfinger.apidb.notifications import unversioned, versioned
from wharfinger.apidb.notifications.notifier import Notifier, Payload
from wharfinger.apidb.notifications.periods import Period
from wharfinger.apidb.records.server import Fault, Server, VmState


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
        return versioned.instance(kind, server, notifier, fault=cause, **versioned_fields)

    def old() -> Payload:
        return unversioned.instance(server, **unversioned_fields) | (unversioned.fault_fields(fault) if fault else {})

    notifier.versioned(f"instance.{event}", new, compute_host=server.host, failed=fault is not None)
    if name := unversioned.NAMES.get(event):
        notifier.unversioned(f"compute.instance.{name}", old, compute_host=server.host, failed=name.endswith("error"))


def exception(notifier: Notifier, server: Server, method: str, fault: Fault) -> None:
    """What Nova sends whenever a method of its compute manager fails. Alerts are often built on it."""
    old = {"exception": fault.details or fault.message, "args": {"instance": {"uuid": server.id}}}
    notifier.versioned(
        "compute.exception", lambda: versioned.fault_payload(fault, method), compute_host=server.host, failed=True
    )
    notifier.unversioned(method, lambda: old, compute_host=server.host, failed=True)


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
            notifier,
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
        return versioned.instance("InstanceExistsPayload", server, notifier, audit_period=audited)

    def old() -> Payload:
        beginning, ending = map(unversioned.spaced_time, period)
        return unversioned.instance(server, audit_period_beginning=beginning, audit_period_ending=ending)

    notifier.versioned("instance.exists", new, compute_host=server.host)
    notifier.unversioned("compute.instance.exists", old, compute_host=server.host)
