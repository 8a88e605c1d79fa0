"""/os-volumes and /os-snapshots: Cinder's volumes and their snapshots."""

from wharfinger.api.call import Call
from wharfinger.api.errors import NotSupported
from wharfinger.api.routes.proxies.passing import PROXIES, Slice, refusals
from wharfinger.api.routing import Document, Route
from wharfinger.api.validation.checks import Integer, MapOf, anything, boolean
from wharfinger.api.validation.field_types import TEXT
from wharfinger.api.validation.schema import Field, Object, wrapped
from wharfinger.clients.proxied import Proxied, Snapshot, Volume

RULE = "os_compute_api:os-volumes"


class Described(Object):
    name = Field(TEXT, name="display_name")
    description = Field(TEXT, name="display_description")


class NewVolume(Described):
    size = Field(Integer(1), required=True)
    volume_type = Field(TEXT)
    snapshot_id = Field(TEXT)
    availability_zone = Field(TEXT)
    metadata = Field(MapOf(TEXT, anything, maximum=1024))


class NewSnapshot(Described):
    volume_id = Field(TEXT, required=True)
    force = Field(boolean, default=False)


def list_volumes(call: Call, query: Slice) -> Document:
    return {"volumes": [_volume(volume) for volume in query.of(call, _cinder(call).volumes.find(call.token))]}


@refusals()
def show_volume(call: Call) -> Document:
    return {"volume": _volume(_cinder(call).volumes.get(call.token, call.path["volume_id"]))}


@refusals()
def create_volume(call: Call, body: NewVolume) -> Document:
    if body.snapshot_id is not None:
        # Cinder answers 400 for an ID that is not a UUID, and Nova 404.
        _cinder(call).snapshots.get(call.token, body.snapshot_id)
    volume = _cinder(call).volumes.create(call.token, _for_cinder(body))
    call.response.location = call.url(f"os-volumes/{volume.id}")
    return {"volume": _volume(volume)}


@refusals()
def delete_volume(call: Call) -> None:
    _cinder(call).volumes.delete(call.token, call.path["volume_id"])


def list_snapshots(call: Call, query: Slice) -> Document:
    return {"snapshots": [_snapshot(item) for item in query.of(call, _cinder(call).snapshots.find(call.token))]}


@refusals()
def show_snapshot(call: Call) -> Document:
    return {"snapshot": _snapshot(_cinder(call).snapshots.get(call.token, call.path["snapshot_id"]))}


@refusals()
def create_snapshot(call: Call, body: NewSnapshot) -> Document:
    return {"snapshot": _snapshot(_cinder(call).snapshots.create(call.token, _for_cinder(body)))}


@refusals()
def delete_snapshot(call: Call) -> None:
    _cinder(call).snapshots.delete(call.token, call.path["snapshot_id"])


def _cinder(call: Call) -> Proxied:
    if not call.backend.proxied.has_volumes:
        NotSupported("volumes: it has no volume service")(call)
    return call.backend.proxied


def _for_cinder(body: Described) -> dict[str, object]:
    return {name.removeprefix("display_"): value for name, value in body.as_dict().items()}


def _common(item: Volume | Snapshot) -> Document:
    names = {"displayName": item.name, "displayDescription": item.description}
    return {"id": item.id, "status": item.status, "size": item.size, "createdAt": item.created_at, **names}


def _volume(volume: Volume) -> Document:
    # Nova shows only the first attachment, and an empty one if there is none.
    attachment: dict[str, object] = {}
    for use in volume.attachments[:1]:
        attachment = {"id": volume.id, "volumeId": volume.id, "serverId": use.server_id}
        attachment |= {"device": use.device} if use.device else {}
    return {
        **_common(volume),
        "attachments": [attachment],
        "availabilityZone": volume.availability_zone,
        "volumeType": volume.volume_type,
        "snapshotId": volume.snapshot_id,
        "metadata": volume.metadata,
    }


def _snapshot(snapshot: Snapshot) -> Document:
    return {**_common(snapshot), "volumeId": snapshot.volume_id}


VOLUMES, SNAPSHOTS, SNAPSHOT_RULE = "/os-volumes", "/os-snapshots", f"{RULE}:snapshots"
NEW_VOLUME, NEW_SNAPSHOT = wrapped("volume", NewVolume), wrapped("snapshot", NewSnapshot)
ROUTES = [
    Route("GET", VOLUMES, list_volumes, PROXIES, rule=f"{RULE}:list", query=Slice),
    Route("GET", VOLUMES + "/detail", list_volumes, PROXIES, rule=f"{RULE}:detail", query=Slice),
    Route("POST", VOLUMES, create_volume, PROXIES, rule=f"{RULE}:create", body=NEW_VOLUME),
    Route("GET", VOLUMES + "/{volume_id}", show_volume, PROXIES, rule=f"{RULE}:show"),
    Route("DELETE", VOLUMES + "/{volume_id}", delete_volume, PROXIES, rule=f"{RULE}:delete", status=202),
    Route("GET", SNAPSHOTS, list_snapshots, PROXIES, rule=f"{SNAPSHOT_RULE}:list", query=Slice),
    Route("GET", SNAPSHOTS + "/detail", list_snapshots, PROXIES, rule=f"{SNAPSHOT_RULE}:detail", query=Slice),
    Route("POST", SNAPSHOTS, create_snapshot, PROXIES, rule=f"{SNAPSHOT_RULE}:create", body=NEW_SNAPSHOT),
    Route("GET", SNAPSHOTS + "/{snapshot_id}", show_snapshot, PROXIES, rule=f"{SNAPSHOT_RULE}:show"),
    Route("DELETE", SNAPSHOTS + "/{snapshot_id}", delete_snapshot, PROXIES, rule=f"{SNAPSHOT_RULE}:delete", status=202),
]
