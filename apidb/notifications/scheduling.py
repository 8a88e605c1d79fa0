"""The notifications that describe a server's request for a host, in both formats."""

from wharfinger.apidb.notifications import unversioned, versioned
from wharfinger.apidb.notifications.notifier import Notifier, Payload
from wharfinger.apidb.records.server import Fault, Server
from wharfinger.apidb.servers.request_spec import RequestSpec


def select_destinations(notifier: Notifier, server: Server, spec: RequestSpec, phase: str) -> None:
    event = f"scheduler.select_destinations.{phase}"
    scheduler = notifier.as_service("scheduler")
    scheduler.versioned(event, lambda: _versioned(server, spec))
    scheduler.unversioned(event, lambda: {"request_spec": _unversioned(server, spec)})


def task_failed(notifier: Notifier, server: Server, spec: RequestSpec, task: str, fault: Fault) -> None:
    """`task` is Nova's name for the conductor's part of an operation, such as `build_instances`."""
    state = server.vm_state

    def new() -> Payload:
        fields = {"request_spec": _versioned(server, spec), "reason": versioned.fault_payload(fault, task)}
        return versioned.nova_object("ComputeTaskPayload", instance_uuid=server.id, state=state, **fields)

    def old() -> Payload:
        request = _unversioned(server, spec)
        about = {"request_spec": request, "instance_properties": request["instance_properties"]}
        return {**about, "instance_id": server.id, "state": state, "method": task, "reason": fault.message}

    notifier.versioned(f"compute_task.{task}.error", new, failed=True)
    notifier.unversioned(f"compute_task.{task}", old, publisher=f"compute_task.{notifier.settings.host}", failed=True)


def _versioned(server: Server, spec: RequestSpec) -> Payload:
    hints = {key: value if isinstance(value, list) else [value] for key, value in server.boot.hints.items()}
    requested = {"host": spec.host, "node": spec.node, "cell": None, "aggregates": None}
    return versioned.nova_object(
        "RequestSpecPayload",
        instance_uuid=server.id,
        project_id=server.project_id,
        user_id=server.user_id,
        availability_zone=spec.zone,
        flavor=versioned.flavor_payload(spec.flavor or server.flavor),
        scheduler_hints={key: list(map(str, values)) for key, values in hints.items()},
        force_hosts=spec.host if spec.forced else None,
        force_nodes=spec.node if spec.forced else None,
        requested_destination=versioned.nova_object("DestinationPayload", **requested)
        if spec.host and not spec.forced
        else None,
        num_instances=1,
        security_groups=[],
        **dict.fromkeys(
            ("ignore_hosts", "image", "image_meta", "instance_group", "retry", "numa_topology", "pci_requests")
        ),
    )


def _unversioned(server: Server, spec: RequestSpec) -> Payload:
    flavor, image = spec.flavor or server.flavor, spec.image or server.image
    sizes = {name: getattr(flavor, name) for name in ("vcpus", "memory_mb", "root_gb", "ephemeral_gb")}
    owner = {"uuid": server.id, "project_id": server.project_id, "user_id": server.user_id}
    return {
        "num_instances": 1,
        "instance_properties": {**owner, **sizes, "availability_zone": spec.zone},
        "instance_type": {"flavorid": flavor.id, "name": flavor.name, **sizes, "extra_specs": flavor.extra_specs},
        "image": {"id": image.id, "name": image.name, "properties": unversioned.image_properties(image)},
    }
