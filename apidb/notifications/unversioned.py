"""The payloads of Nova's unversioned notifications about a server."""

import datetime

from wharfinger.apidb.notifications.notifier import Payload
from wharfinger.apidb.notifications.versioned import task_state
from wharfinger.apidb.records.server import Fault, Server
from wharfinger.common.model import FixedIp, Flavor, Image, Vif

# As in Nova.
LONGEST_PROPERTY = 255
_SAME_NAME = (
    "create", "delete", "pause", "power_off", "power_on", "reboot", "rebuild", "rescue", "resize", "restore", "resume",
    "shelve", "shelve_offload", "shutdown", "snapshot", "soft_delete", "suspend", "unpause", "unrescue", "unshelve",
    "trigger_crash_dump",
)  # fmt: skip
_ACTIONS = {name: name for name in _SAME_NAME} | {
    "live_migration_abort": "live.migration.abort",
    "live_migration_force_complete": "live.migration.force.complete",
    "live_migration_post": "live_migration._post",
    "live_migration_post_dest": "live_migration.post.dest",
    "live_migration_pre": "live_migration.pre",
    "live_migration_rollback": "live_migration._rollback",
    "live_migration_rollback_dest": "live_migration.rollback.dest",
    "resize_confirm": "resize.confirm",
    "resize_finish": "finish_resize",
    "resize_prep": "resize.prep",
    "resize_revert": "resize.revert",
}
# The unversioned name of each versioned event that has one.
NAMES = {
    **{f"{new}.{phase}": f"{old}.{phase}" for new, old in _ACTIONS.items() for phase in ("start", "end")},
    **{f"{name}.error": f"{name}.error" for name in ("create", "reboot", "rebuild", "resize")},
    "evacuate": "evacuate",
    "rebuild_scheduled": "rebuild.scheduled",
    "volume_attach.end": "volume.attach",
    "volume_detach.end": "volume.detach",
}


def instance(server: Server, **more: object) -> Payload:
    flavor, image = server.flavor, server.image
    properties = image_properties(image)
    sizes = {"min_disk": str(max(image.min_disk, flavor.root_gb)), "min_ram": str(image.min_ram)}
    return {
        "instance_id": server.id,
        "tenant_id": server.project_id,
        "user_id": server.user_id,
        "reservation_id": server.reservation_id,
        "display_name": server.name,
        "hostname": server.hostname,
        "host": server.host,
        "node": server.node,
        "availability_zone": server.zone or server.pinned_zone,
        "cell_name": "",
        "instance_type": flavor.name,
        "instance_type_id": flavor_number(flavor),
        "instance_flavor_id": flavor.id,
        "vcpus": flavor.vcpus,
        "memory_mb": flavor.memory_mb,
        "root_gb": flavor.root_gb,
        "ephemeral_gb": flavor.ephemeral_gb,
        "disk_gb": flavor.root_gb + flavor.ephemeral_gb,
        # The sender puts Glance's address before it.
        "image_ref_url": server.image_id,
        "image_meta": {**properties, **sizes, "disk_format": image.disk_format, "base_image_ref": image.id},
        "architecture": image.properties.get("architecture"),
        "os_type": image.properties.get("os_type"),
        "kernel_id": "",
        "ramdisk_id": "",
        "created_at": f"{spaced_time(int(server.created_at))}+00:00",
        "launched_at": iso_time(server.launched_at),
        "terminated_at": iso_time(server.deleted_at),
        "deleted_at": iso_time(server.deleted_at),
        "state": server.vm_state,
        "state_description": task_state(server.task_state) or "",
        "progress": "",
        "access_ip_v4": server.access_ipv4 or None,
        "access_ip_v6": server.access_ipv6 or None,
        "fixed_ips": [_address(vif, ip) for vif in server.vifs for ip in vif.ips],
        "metadata": server.metadata,
        **more,
    }


def image_properties(image: Image) -> dict[str, str]:
    return {key: value[:LONGEST_PROPERTY] for key, value in image.properties.items()}


def fault_fields(fault: Fault) -> Payload:
    return {"exception": fault.details or fault.message, "message": fault.message, "code": fault.code}


def flavor_number(flavor: Flavor) -> int | None:
    """Nova gives the flavor's row number, which a server's copy of the flavor lacks."""
    return int(flavor.id) if flavor.id.isascii() and flavor.id.isdigit() else None


def iso_time(seconds: float | None) -> str:
    return "" if seconds is None else _utc(seconds).isoformat(timespec="microseconds")


def spaced_time(seconds: float) -> str:
    return str(_utc(seconds))


def _utc(seconds: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).replace(tzinfo=None)


def _address(vif: Vif, ip: FixedIp) -> Payload:
    def described(address: str, kind: str) -> Payload:
        return {"address": address, "type": kind, "version": 6 if ":" in address else 4, "meta": {}}

    floating = [described(address, "floating") for address in ip.floating]
    return described(ip.address, "fixed") | {"floating_ips": floating, "label": vif.network_name, "vif_mac": vif.mac}
