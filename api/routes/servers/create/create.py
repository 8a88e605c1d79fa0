"""Creating servers. Everything is checked first, and then all of them are committed together, or none."""

import contextlib
import functools
import re
import secrets
import unicodedata
import uuid
from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from wharfinger.api import quotas, server_inputs
from wharfinger.api.call import Call
from wharfinger.api.routes.servers import dns_names, request_batching, requested_networks, volume_reservation
from wharfinger.api.routes.servers.create import block_devices, injected_files, volume_zones
from wharfinger.api.routes.servers.create.destination import SCHEDULER_HINTS, requested_destination, scheduler_hints
from wharfinger.api.routes.servers.servers import Description, check_disk_config, has_auto_disk_config
from wharfinger.api.routing import Document, Route, Target, default_target
from wharfinger.api.server_changes import lock_server, wait_until_released
from wharfinger.api.validation import field_types, mappings
from wharfinger.api.validation.checks import Integer, Unsupported, boolean
from wharfinger.api.validation.schema import Field, Object, given_or
from wharfinger.api.versions import since, until
from wharfinger.apidb.records.attachment import PortAttachment
from wharfinger.apidb.records.server import Boot, Server
from wharfinger.apidb.servers import commands, requests
from wharfinger.apidb.servers.attachments import shown_volume
from wharfinger.apidb.servers.refusals import NoSuchServer, ResourceInUse
from wharfinger.common.bus import interface
from wharfinger.common.http.errors import HttpError
from wharfinger.common.protocol.messages import Wake

MAX_SERVERS = 1000


class ServerBody(Description, mappings.DiskFields, requested_networks.NetworkFields):
    name = Field(field_types.NAME, required=True)
    flavor_id = Field(field_types.flavor_reference, name="flavorRef", required=True)
    admin_password = Field(field_types.TEXT, name="adminPass")
    availability_zone = Field(field_types.NAME)
    config_drive = Field(boolean)
    key_name = Field(field_types.NAME)
    metadata = Field(field_types.SERVER_METADATA)
    min_count = Field(Integer(1, MAX_SERVERS), default=1)
    max_count = Field(Integer(1, MAX_SERVERS))
    return_reservation_id = Field(boolean)
    user_data = Field(field_types.USER_DATA)
    personality = Field(injected_files.PERSONALITY, until("2.56"))
    tags = Field(field_types.TAGS, since("2.52"))
    trusted_image_certificates = Field(Unsupported("trusted certificates"), since("2.63"))
    host = Field(field_types.NAME, since("2.74"))
    hypervisor_hostname = Field(field_types.NAME, since("2.74"))


class CreateBody(Object):
    server = Field(ServerBody, required=True)
    hints = Field(SCHEDULER_HINTS, name="os:scheduler_hints")
    legacy_hints = Field(SCHEDULER_HINTS, name="OS-SCH-HNT:scheduler_hints")


def create(call: Call, request: CreateBody) -> Document:
    body = request.server
    minimum, maximum = _counts(body)
    destination = requested_destination(call, body.availability_zone, body.host, body.hypervisor_hostname)
    hints = scheduler_hints(call, (request.legacy_hints or {}) | (request.hints or {}))
    flavor = server_inputs.usable_flavor(call, body.flavor_id)
    keypair = server_inputs.callers_keypair(call, body.key_name)
    files = injected_files.checked(call, body.personality, quotas.of_caller)
    disks = block_devices.plan_disks(call, body, flavor, maximum)
    image = disks.image
    server_inputs.check_fit(call, image, flavor)
    check_disk_config(image, body.disk_config)
    interfaces = requested_networks.plan_interfaces(call, body, maximum)
    maximum = requested_networks.within_port_quota(call, call.project_id, interfaces, minimum, maximum)
    preexisting = [item.port_id for item in interfaces] + [item.volume_id for item in disks.volumes]
    wait_until_released(call, list(filter(None, preexisting)))

    config_drive = body.config_drive or call.settings.force_config_drive or image.needs_config_drive
    boot = Boot(
        keypair=keypair,
        user_data=body.user_data,
        files=() if config_drive else files,
        creator_roles=call.caller.roles,
        user_name=call.caller.user_name,
        project_name=call.caller.project_name,
        config_drive=config_drive,
        no_config_drive=not config_drive,
        metadata_like_nova=True,
        auto_disk_config=has_auto_disk_config(image, body.disk_config),
        hints=hints,
        local_disks=disks.local,
    )
    disks.check_limits(call, flavor, boot)
    destination, disks = volume_zones.in_one_zone(call, destination, disks, flavor, hints)
    password = server_inputs.choose_password(body.admin_password)
    command = commands.Build(
        admin_password=password,
        files=files if config_drive else (),
        host=destination.host,
        node=destination.node,
        forced=destination.forced,
    )
    reservation_id = f"r-{secrets.token_hex(8)}"
    reservations: list[volume_reservation.Reservation] = []
    published: list[tuple[Server, PortAttachment]] = []
    lease_end = volume_reservation.lease_end(call, maximum * len(disks.volumes))

    def new_server(index: int, name: str, boot: Boot) -> requests.NewServer:
        server_id = str(uuid.uuid4())
        server = Server(
            id=server_id,
            project_id=call.project_id,
            user_id=call.caller.user_id,
            name=name,
            hostname=body.hostname or _hostname(body.name, name.removeprefix(body.name), server_id),
            description=given_or(body.description, body.name if until("2.18").covers(call.version) else None),
            reservation_id=reservation_id,
            launch_index=index,
            flavor_id=flavor.id,
            flavor=flavor,
            image_id=image.id,
            image=image,
            key_name=body.key_name,
            boot=boot,
            metadata=body.metadata or {},
            tags=tuple(dict.fromkeys(body.tags or ())),
            access_ipv4=body.access_ipv4,
            access_ipv6=body.access_ipv6,
            pinned_zone=destination.zone,
            group_id=hints.get("group"),
            created_at=call.now,
            updated_at=call.now,
        )
        ports = [interface.attachment(server_id, n) for n, interface in enumerate(interfaces)]
        published.extend((server, dns_names.lease(call, port)) for port in ports if interfaces[port.position].published)
        volumes = [volume.reservation(server_id, n, lease_end) for n, volume in enumerate(disks.volumes, len(ports))]
        server.volumes = tuple(
            shown_volume(reservation.attachment, None) for reservation in volumes if reservation.attachment.preexisting
        )
        reservations.extend(volumes)
        return requests.NewServer(
            server=server,
            operation_id=str(uuid.uuid4()),
            request=call.as_request(),
            attachments=[*ports, *(reservation.attachment for reservation in volumes)],
            command=command,
        )

    def plan(count: int) -> list[requests.NewServer]:
        reservations.clear()
        published.clear()
        shared = msgspec.structs.replace(boot, one_of_several=count > 1)
        return [new_server(index, name, shared) for index, name in enumerate(_names(body.name, count))]

    group_id, metadata = hints.get("group"), body.metadata or {}
    each = commands.usage_of(flavor, image) | {"server_group_members": int(bool(group_id))}
    try:
        builds = request_batching.create(
            request_batching.Creation(call, quotas.of_caller(call), each, minimum, maximum, group_id, metadata, plan)
        )
    except ResourceInUse as taken:
        kind = "Port" if str(taken) in preexisting[: len(interfaces)] else "Volume"
        raise HttpError(409, f"{kind} {taken} is still in use.") from None
    server_ids = [build.server.id for build in builds]
    if reservations:
        volume_reservation.reserve_all(call, reservations, functools.partial(_delete_all, call, server_ids))
    else:
        call.backend.bus.cast(interface.CONDUCTOR, [Wake(server_id) for server_id in server_ids])
    dns_names.publish(call, published)
    return _reply(call, body, builds[0].server, password)


def _reply(call: Call, body: ServerBody, first: Server, password: str) -> Document:
    if body.return_reservation_id:
        return {"reservation_id": first.reservation_id}
    call.response.location = call.url(f"servers/{first.id}")
    groups = ["default"] if body.security_groups is None else body.security_groups
    shown: dict[str, object] = {
        "id": first.id,
        "links": call.links("servers", first.id),
        "OS-DCF:diskConfig": "AUTO" if first.boot.auto_disk_config else "MANUAL",
        "security_groups": [{"name": name} for name in groups],
    }
    return {"server": shown | server_inputs.shown_password(call, password)}


def _counts(body: ServerBody) -> tuple[int, int]:
    """The minimum and maximum number of servers. The quota decides how many are created."""
    minimum, maximum = body.min_count, body.max_count or body.min_count
    if minimum > maximum:
        raise HttpError(400, "min_count must be <= max_count")
    if maximum > 1 and body.hostname:
        raise HttpError(400, "Several servers cannot share one hostname. Leave it out, or create them one by one.")
    if len(_names(body.name, maximum)[-1]) > 255:
        raise HttpError(400, "With its number added, a server's name would be longer than 255 characters.")
    return minimum, maximum


def _names(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}-{number}" for number in range(1, count + 1)]


def _hostname(name: str, suffix: str, server_id: str) -> str:
    """A DNS label that looks like the name. The suffix, which tells the servers of one request apart, is never cut."""
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    label = re.sub(r"[^a-z0-9-]", "", re.sub(r"[ _.]", "-", letters)).strip("-")[: 63 - len(suffix)].rstrip("-")
    return label + suffix if label else f"server-{server_id}"


def _delete_all(call: Call, server_ids: Sequence[str], connection: sa.Connection) -> None:
    """Delete the accepted servers, because a volume could not be reserved or created."""
    for server_id in server_ids:
        with contextlib.suppress(NoSuchServer):
            lock_server(call, connection, server_id).accept(commands.Delete(), str(uuid.uuid4()))


def _target(call: Call, request: CreateBody) -> Target:
    """A policy can keep a zone for some users. Its checks read a missing zone as None, as in Nova."""
    return {**default_target(call), "availability_zone": str(request.server.availability_zone)}


ROUTES = [
    Route("POST", "/servers", create, rule="os_compute_api:servers:create", target=_target, body=CreateBody, status=202)
]
