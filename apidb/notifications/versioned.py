"""The payloads of Nova's versioned notifications."""

import datetime
from collections.abc import Sequence

from wharfinger.apidb.notifications.notifier import Notifier, Payload
from wharfinger.apidb.notifications.periods import Period
from wharfinger.apidb.records.server import Fault, Server, ShownVolume
from wharfinger.common.model import FixedIp, Flavor, Keypair, Power, Vif

VERSIONS = {
    "AggregateCachePayload": "1.0",
    "AggregatePayload": "1.1",
    "AuditPeriodPayload": "1.0",
    "BlockDevicePayload": "1.0",
    "ComputeTaskPayload": "1.0",
    "DestinationPayload": "1.0",
    "ExceptionPayload": "1.1",
    "FlavorPayload": "1.4",
    "InstanceActionPayload": "1.9",
    "InstanceActionRebuildPayload": "1.10",
    "InstanceActionRescuePayload": "1.4",
    "InstanceActionResizePrepPayload": "1.4",
    "InstanceActionSnapshotPayload": "1.10",
    "InstanceActionVolumePayload": "1.7",
    "InstanceCreatePayload": "1.13",
    "InstanceExistsPayload": "2.1",
    "InstanceStateUpdatePayload": "1.0",
    "InstanceUpdatePayload": "2.1",
    "IpPayload": "1.0",
    "KeypairPayload": "1.0",
    "RequestSpecPayload": "1.1",
    "ServerGroupPayload": "1.1",
    "ServiceStatusPayload": "1.1",
}
POWER_STATES = {Power.ABSENT: "pending", Power.RESCUED: "running", Power.STOPPED: "shutdown"}
# Nova has no such task states, and consumers would reject a value that they do not know.
NON_NOVA_TASK_STATES = ("attaching_", "detaching_", "extending_", "triggering_")


def instance(kind: str, server: Server, notifier: Notifier, **more: object) -> Payload:
    request = notifier.request
    initiator = {"action_initiator_user": request.user_id, "action_initiator_project": request.project_id}
    volumes = [_volume(volume, server) for volume in server.volumes] if notifier.settings.lists_volumes else None
    return nova_object(
        kind, **_server(server), **initiator, request_id=request.id or None, block_devices=volumes, **more
    )


def creation(server: Server) -> Payload:
    """The extra fields in the payload of a build."""
    keypair = server.boot.keypair
    return {
        "keypairs": [_keypair(keypair, server)] if keypair else [],
        "tags": server.tags,
        "trusted_image_certificates": None,
        "instance_name": server.instance_name,
    }


def audit_period(period: Period) -> Payload:
    beginning, ending = map(timestamp, period)
    return nova_object("AuditPeriodPayload", audit_period_beginning=beginning, audit_period_ending=ending)


def task_state(ours: str | None) -> str | None:
    return None if ours and ours.startswith(NON_NOVA_TASK_STATES) else ours


def _server(server: Server) -> Payload:
    properties = server.image.properties
    return {
        "uuid": server.id,
        "user_id": server.user_id,
        "tenant_id": server.project_id,
        "reservation_id": server.reservation_id,
        "display_name": server.name,
        "display_description": server.description,
        "host_name": server.hostname,
        "host": server.host,
        "node": server.node,
        "os_type": properties.get("os_type"),
        "architecture": properties.get("architecture"),
        "availability_zone": server.zone or server.pinned_zone,
        "flavor": flavor_payload(server.flavor),
        "image_uuid": server.image_id,
        "key_name": server.key_name,
        "kernel_id": "",
        "ramdisk_id": "",
        "created_at": timestamp(server.created_at),
        "launched_at": timestamp(server.launched_at),
        "terminated_at": timestamp(server.deleted_at),
        "deleted_at": timestamp(server.deleted_at),
        "updated_at": timestamp(server.updated_at),
        "state": server.vm_state,
        "power_state": POWER_STATES.get(server.shown_power, server.shown_power),
        "task_state": task_state(server.task_state),
        "progress": 0,
        "ip_addresses": [_address(vif, ip) for vif in server.vifs for ip in vif.ips],
        "metadata": server.metadata,
        "locked": server.locked_by is not None,
        "locked_reason": server.locked_reason,
        "auto_disk_config": "AUTO" if server.boot.auto_disk_config else "MANUAL",
        "shares": [],
    }


def flavor_payload(flavor: Flavor, projects: Sequence[str] | None = None, description: str | None = None) -> Payload:
    """As in Nova, a server's copy of a flavor has no projects and no description."""
    return nova_object(
        "FlavorPayload",
        flavorid=flavor.id,
        name=flavor.name,
        vcpus=flavor.vcpus,
        memory_mb=flavor.memory_mb,
        root_gb=flavor.root_gb,
        ephemeral_gb=flavor.ephemeral_gb,
        swap=flavor.swap_mb,
        extra_specs=flavor.extra_specs,
        vcpu_weight=0,
        disabled=False,
        is_public=flavor.is_public,
        rxtx_factor=flavor.rxtx_factor,
        projects=projects,
        description=description,
    )


def _address(vif: Vif, ip: FixedIp) -> Payload:
    port = {
        "label": vif.network_name,
        "mac": vif.mac,
        "port_uuid": vif.port_id,
        "device_name": f"tap{vif.port_id[:11]}",
    }
    return nova_object("IpPayload", **port, meta={}, address=ip.address, version=6 if ":" in ip.address else 4)


def _volume(volume: ShownVolume, server: Server) -> Payload:
    return nova_object(
        "BlockDevicePayload",
        volume_id=volume.id,
        device_name=volume.device,
        boot_index=0 if server.image.on_volume and volume is server.volumes[0] else None,
        delete_on_termination=volume.delete_on_termination,
        tag=volume.tag,
    )


def _keypair(keypair: Keypair, server: Server) -> Payload:
    key = {"name": keypair.name, "public_key": keypair.public_key, "type": keypair.type}
    return nova_object("KeypairPayload", **key, user_id=server.user_id, fingerprint=keypair.fingerprint)


def fault_payload(fault: Fault, function: str) -> Payload:
    where = {"module_name": "wharfinger.conductor", "function_name": function}
    return nova_object(
        "ExceptionPayload", **where, exception="Fault", exception_message=fault.message, traceback=fault.details
    )


def timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else f"{datetime.datetime.fromtimestamp(seconds, datetime.UTC):%Y-%m-%dT%H:%M:%SZ}"


def nova_object(kind: str, /, **data: object) -> Payload:
    return {
        "nova_object.name": kind,
        "nova_object.namespace": "nova",
        "nova_object.version": VERSIONS[kind],
        "nova_object.data": data,
    }
