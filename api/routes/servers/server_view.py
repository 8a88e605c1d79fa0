"""The fields of a server in API responses."""

import base64
import hashlib
from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.versions import since, until
from wharfinger.api.views import ABSENT, Batch, View, ViewField, always, to_microsecond, to_second
from wharfinger.apidb.catalog.server_groups import GROUPS
from wharfinger.apidb.hosts.services import Service, load_services
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.server import Fault, Server, ShownVolume, VmState
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.disk_limits import ROOT_DEVICE
from wharfinger.common.guest import loopback_ports
from wharfinger.common.model import Flavor, Image, Power

STATUSES = {
    VmState.BUILDING: "BUILD",
    VmState.ACTIVE: "ACTIVE",
    VmState.STOPPED: "SHUTOFF",
    VmState.PAUSED: "PAUSED",
    VmState.SUSPENDED: "SUSPENDED",
    VmState.RESCUED: "RESCUE",
    VmState.RESIZED: "VERIFY_RESIZE",
    VmState.SHELVED: "SHELVED",
    VmState.SHELVED_OFFLOADED: "SHELVED_OFFLOADED",
    VmState.SOFT_DELETED: "SOFT_DELETED",
    VmState.ERROR: "ERROR",
    VmState.DELETED: "DELETED",
}
# These take the place of the status above while the task runs.
TASK_STATUSES: dict[tuple[VmState, str | None], str] = {
    (state, task): word
    for word, states, tasks in (
        ("REBOOT", [VmState.ACTIVE], ["rebooting"]),
        ("HARD_REBOOT", [VmState.ACTIVE], ["rebooting_hard"]),
        ("REBUILD", commands.Evacuate.allowed_in, ["rebuilding", "rebuild_spawning"]),
        ("MIGRATING", commands.LiveMigrate.allowed_in, ["migrating"]),
        ("RESIZE", commands.Resize.allowed_in, ["resize_prep", "resize_migrating", "resize_migrated", "resize_finish"]),
        ("REVERT_RESIZE", [VmState.RESIZED], ["resize_reverting"]),
    )
    for state in states
    for task in tasks
}
WITH_PROGRESS = ("ACTIVE", "BUILD", "MIGRATING", "REBUILD", "RESIZE", "VERIFY_RESIZE")
POWER_STATES = {
    Power.ABSENT: 0,
    Power.RUNNING: 1,
    Power.RESCUED: 1,
    Power.PAUSED: 3,
    Power.STOPPED: 4,
    Power.CRASHED: 6,
    Power.SUSPENDED: 7,
}

ATTRIBUTES = "os_compute_api:os-extended-server-attributes"
HOST_STATUS = "os_compute_api:servers:show:host_status"
WITH_HOST_STATUS = since("2.16")


def status(server: Server) -> str:
    return TASK_STATUSES.get((server.vm_state, server.task_state)) or STATUSES[server.vm_state]


def _groups(servers: Sequence[Server], call: Call) -> list[list[str]]:
    """Each server's group, unless that has been deleted."""
    named = {server.group_id for server in servers if server.group_id}
    existing = {group.id for group in call.read(GROUPS.having, "id", named)} if named else set()
    return [[server.group_id] if server.group_id in existing else [] for server in servers]


def host_id(project_id: str, host: str | None) -> str:
    """Tells a project which of its servers share a host, without naming it."""
    return hashlib.sha224((project_id + host).encode()).hexdigest() if host else ""


def addresses(server: Server, *, extended: bool) -> dict[str, list[dict[str, object]]]:
    networks: dict[str, list[dict[str, object]]] = {}
    for vif in server.vifs:
        typed = [(ip.address, "fixed") for ip in vif.ips] + [
            (each, "floating") for ip in vif.ips for each in ip.floating
        ]
        shown = networks.setdefault(vif.network_name or vif.network_id, [])
        for address, kind in typed:
            more = {"OS-EXT-IPS:type": kind, "OS-EXT-IPS-MAC:mac_addr": vif.mac} if extended else {}
            shown.append({"addr": address, "version": 6 if ":" in address else 4, **more})
    return networks


def _metadata(server: Server, call: Call) -> dict[str, str]:
    """The server's metadata, plus the loopback ports of its first interface that has any. No other field suits them."""
    ports = next(filter(None, (loopback_ports.ports_in(vif.details) for vif in server.vifs)), {})
    return {
        f"loopback:{inner}": f"{loopback_ports.ADDRESS}:{outer}" for inner, outer in ports.items()
    } | server.metadata


def _faults(servers: Sequence[Server], call: Call) -> list[object]:
    return [
        FAULT.one(call, server.fault) if server.fault and status(server) in ("ERROR", "DELETED") else ABSENT
        for server in servers
    ]


def _host_status(service: Service | None, call: Call) -> str:
    if service is None:
        return ""
    if service.forced_down:
        return "DOWN"
    if not service.enabled:
        return "MAINTENANCE"
    return "UP" if service.reach(call.now, call.settings.service_down_time) is Reach.UP else "UNKNOWN"


def _services(connection: sa.Connection, host_names: Sequence[set[str]]) -> list[list[Service]]:
    return [load_services(connection, set().union(*host_names))] * len(host_names)


def _host_statuses(servers: Sequence[Server], call: Call) -> list[str]:
    if (services := call.services) is None:
        names = {server.host for server in servers if server.host}
        services = {service.name: service for service in call.read_batched(_services, names)} if names else {}
    return [_host_status(services.get(server.host or ""), call) for server in servers]


def _unknown_host_statuses(servers: Sequence[Server], call: Call) -> list[object]:
    return [word if word == "UNKNOWN" else ABSENT for word in _host_statuses(servers, call)]


def _security_groups(server: Server, call: Call) -> object:
    names = dict.fromkeys(name for vif in server.vifs for name in vif.security_groups)
    return [{"name": name} for name in names] or ABSENT


def _images(servers: Sequence[Server], call: Call) -> list[object]:
    shown = IMAGE.all(call, [server.image for server in servers])
    return ["" if server.image.on_volume else image for server, image in zip(servers, shown, strict=True)]


def _volumes(server: Server, call: Call) -> object:
    return VOLUME.all(call, server.volumes) if server.volumes else ()


def _zone(server: Server, call: Call) -> str:
    """Until a new server has a host, it shows the zone that was asked for."""
    return "" if server.vm_state is VmState.SHELVED_OFFLOADED else server.zone or server.pinned_zone or ""


def _hints(server: Server, call: Call) -> dict[str, list[str]]:
    """Show every hint as strings, which clients expect. One project's unusual hint must not break an admin's list."""
    listed = {name: hint if isinstance(hint, list) else [hint] for name, hint in server.boot.hints.items()}
    return {
        name: [item if isinstance(item, str) else msgspec.json.encode(item).decode() for item in hint]
        for name, hint in listed.items()
    }


def _user_data(server: Server, call: Call) -> str | None:
    return None if server.boot.user_data is None else base64.b64encode(server.boot.user_data).decode()


def _image_properties(image: Image, call: Call) -> dict[str, str]:
    """The properties that describe the guest. The rest may be private to the image's owner."""
    return {
        key: value
        for key, value in image.properties.items()
        if key.startswith(("hw_", "os_", "img_")) or key in ("architecture", "hypervisor_type", "vm_mode")
    }


FAULT = View[Fault](
    ViewField("code", lambda fault, _: fault.code),
    ViewField("created", lambda fault, _: to_second(fault.created_at)),
    ViewField("message", lambda fault, _: fault.message),
    ViewField("details", lambda fault, _: fault.details or ABSENT, rule="context_is_admin"),
)
FLAVOR = View[Flavor](
    ViewField("id", lambda flavor, _: flavor.id, until("2.46")),
    ViewField("links", lambda flavor, call: call.bookmark("flavors", flavor.id), until("2.46")),
    *View[Flavor](
        ViewField("original_name", lambda flavor, _: flavor.name),
        ViewField("vcpus", lambda flavor, _: flavor.vcpus),
        ViewField("ram", lambda flavor, _: flavor.memory_mb),
        ViewField("disk", lambda flavor, _: flavor.root_gb),
        ViewField("ephemeral", lambda flavor, _: flavor.ephemeral_gb),
        ViewField("swap", lambda flavor, _: flavor.swap_mb),
        ViewField(
            "extra_specs", lambda flavor, _: flavor.extra_specs, rule="os_compute_api:servers:show:flavor-extra-specs"
        ),
    ).only(since("2.47")),
)
IMAGE = View[Image](
    ViewField("id", lambda image, _: image.id),
    ViewField("links", lambda image, call: call.bookmark("images", image.id)),
    ViewField("properties", _image_properties, since("2.98")),
)
VOLUME = View[ShownVolume](
    ViewField("id", lambda volume, _: volume.id),
    ViewField("delete_on_termination", lambda volume, _: volume.delete_on_termination, since("2.3")),
)

SUMMARY = View[Server](
    ViewField("id", lambda server, _: server.id),
    ViewField("name", lambda server, _: server.name),
    ViewField("links", lambda server, call: call.links("servers", server.id)),
)
_CORE = View[Server](
    *SUMMARY.rows,
    ViewField("status", lambda server, _: status(server)),
    ViewField("tenant_id", lambda server, _: server.project_id),
    ViewField("user_id", lambda server, _: server.user_id),
    ViewField("created", lambda server, _: to_second(server.created_at)),
    ViewField("updated", lambda server, _: to_second(server.updated_at)),
    ViewField("flavor", Batch(lambda servers, call: FLAVOR.all(call, [server.flavor for server in servers]))),
    ViewField("image", Batch(_images)),
    ViewField("hostId", lambda server, _: host_id(server.project_id, server.host)),
    ViewField("metadata", _metadata),
    ViewField("accessIPv4", lambda server, _: server.access_ipv4 or ""),
    ViewField("accessIPv6", lambda server, _: server.access_ipv6 or ""),
    ViewField("OS-DCF:diskConfig", lambda server, _: "AUTO" if server.boot.auto_disk_config else "MANUAL"),
    ViewField("progress", lambda server, _: 0 if status(server) in WITH_PROGRESS else ABSENT),
    ViewField("fault", Batch(_faults)),
    ViewField("locked", lambda server, _: server.locked_by is not None, since("2.9")),
    ViewField("description", lambda server, _: server.description, since("2.19")),
    ViewField("tags", lambda server, _: server.tags, since("2.26")),
    ViewField("trusted_image_certificates", always(None), since("2.63")),
    ViewField("locked_reason", lambda server, _: server.locked_reason, since("2.73")),
)
_EXTENDED = View[Server](
    ViewField("addresses", lambda server, _: addresses(server, extended=True)),
    ViewField("key_name", lambda server, _: server.key_name),
    ViewField("config_drive", lambda server, _: "True" if server.boot.config_drive else ""),
    ViewField("security_groups", _security_groups),
    ViewField("os-extended-volumes:volumes_attached", _volumes),
    ViewField("OS-EXT-AZ:availability_zone", _zone),
    ViewField("OS-EXT-STS:vm_state", lambda server, _: server.vm_state),
    ViewField("OS-EXT-STS:task_state", lambda server, _: server.task_state),
    ViewField("OS-EXT-STS:power_state", lambda server, _: POWER_STATES[server.shown_power]),
    ViewField("OS-SRV-USG:launched_at", lambda server, _: to_microsecond(server.launched_at)),
    ViewField("OS-SRV-USG:terminated_at", lambda server, _: to_microsecond(server.deleted_at)),
    ViewField("OS-EXT-SRV-ATTR:host", lambda server, _: server.host, rule=ATTRIBUTES),
    ViewField("OS-EXT-SRV-ATTR:hypervisor_hostname", lambda server, _: server.node, rule=ATTRIBUTES),
    ViewField("OS-EXT-SRV-ATTR:instance_name", lambda server, _: server.instance_name, rule=ATTRIBUTES),
    ViewField("OS-EXT-SRV-ATTR:hostname", lambda server, _: server.hostname, since("2.90")),
    ViewField("OS-EXT-SRV-ATTR:hostname", lambda server, _: server.hostname, since("2.3"), rule=ATTRIBUTES),
    ViewField("OS-EXT-SRV-ATTR:kernel_id", always(""), since("2.3"), rule=ATTRIBUTES),
    ViewField("OS-EXT-SRV-ATTR:ramdisk_id", always(""), since("2.3"), rule=ATTRIBUTES),
    ViewField("OS-EXT-SRV-ATTR:launch_index", lambda server, _: server.launch_index, since("2.3"), rule=ATTRIBUTES),
    ViewField("OS-EXT-SRV-ATTR:reservation_id", lambda server, _: server.reservation_id, since("2.3"), rule=ATTRIBUTES),
    ViewField("OS-EXT-SRV-ATTR:root_device_name", always(ROOT_DEVICE), since("2.3"), rule=ATTRIBUTES),
    ViewField("OS-EXT-SRV-ATTR:user_data", _user_data, since("2.3"), rule=ATTRIBUTES),
    ViewField("host_status", Batch(_host_statuses), WITH_HOST_STATUS, rule=HOST_STATUS),
    ViewField("host_status", Batch(_unknown_host_statuses), WITH_HOST_STATUS, rule=f"{HOST_STATUS}:unknown-only"),
    ViewField("pinned_availability_zone", lambda server, _: server.pinned_zone, since("2.96")),
    ViewField("scheduler_hints", _hints, since("2.100")),
)
_GROUPS = ViewField[Server]("server_groups", Batch(_groups), since("2.71"))

LISTED = View(*_CORE.rows, *_EXTENDED.rows)
DETAIL = View(*LISTED.rows, _GROUPS)
UPDATED = View[Server](
    *_CORE.rows,
    *_EXTENDED.only(since("2.75")),
    ViewField("addresses", lambda server, _: addresses(server, extended=False), until("2.74")),
    _GROUPS,
)
REBUILT = View[Server](
    *(row for row in UPDATED.rows if row.name != "OS-EXT-SRV-ATTR:user_data"),
    ViewField("key_name", lambda server, _: server.key_name, since("2.54")),
    ViewField("user_data", _user_data, since("2.57")),
)
