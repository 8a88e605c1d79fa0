"""What clients read about the service itself: its volume types, its zones, its limits and its processes."""

import falcon

from wharfinger.common.http.app import write_json
from wharfinger.common.http.auth import Caller
from wharfinger.common.http.errors import HttpError
from wharfinger.standalone.services import web
from wharfinger.standalone.services.records import Snapshot, Volume, precise_timestamp
from wharfinger.standalone.services.volume.views import HOST
from wharfinger.standalone.services.volume.volumes import DEFAULT_TYPE, TYPES, Volumes, VolumeType

# Clients list these next to volumes. None can be created here. Each path has its key in the reply.
ALWAYS_EMPTY = {
    "backups": "backups",
    "groups": "groups",
    "group_snapshots": "group_snapshots",
    "os-volume-transfer": "transfers",
    "volume-transfers": "transfers",
    "extensions": "extensions",
    "messages": "messages",
}


def add_routes(app: web.App, volumes: Volumes) -> None:
    zones = [{"zoneName": zone, "zoneState": {"available": True}} for zone in volumes.zones]
    lists = {path: {key: []} for path, key in ALWAYS_EMPTY.items()} | {
        "os-availability-zone": {"availabilityZoneInfo": zones},
        "types": {"volume_types": [_type(kind) for kind in TYPES]},
    }
    for path, document in lists.items():
        app.add_route(f"/v3/{path}", _Constant(document))
        app.add_route(f"/v3/{path}/detail", _Constant(document))
    for name, kind in {"default": DEFAULT_TYPE, **{kind.id: kind for kind in TYPES}}.items():
        app.add_route(f"/v3/types/{name}", _Constant({"volume_type": _type(kind)}))
    app.add_route("/v3/os-services", _Services(volumes.zones[0]))
    quotas = _Quotas(volumes)
    app.add_route("/v3/limits", quotas, suffix="limits")
    app.add_route("/v3/os-quota-sets/{project_id}", quotas)
    app.add_route("/v3/os-quota-sets/{project_id}/defaults", quotas, suffix="defaults")


def _type(kind: VolumeType) -> dict[str, object]:
    return {
        "id": kind.id,
        "name": kind.name,
        "description": "A file on this machine",
        "is_public": True,
        "os-volume-type-access:is_public": True,
        "extra_specs": {"multiattach": "<is> True"} if kind.multiattach else {},
        "qos_specs_id": None,
    }


class _Constant:
    def __init__(self, document: object) -> None:
        self._document = document

    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        write_json(response, self._document)

    def on_post(self, request: falcon.Request, response: falcon.Response) -> None:
        raise HttpError(400, f"The built-in volume service cannot create {request.path.split('/')[2]}.")


class _Services:
    def __init__(self, zone: str) -> None:
        self._zone = zone

    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        web.require_role(Caller.of(request.env), "list services", "admin", "service")
        state = {"status": "enabled", "state": "up", "disabled_reason": None, "updated_at": precise_timestamp()}
        service = {"binary": "cinder-volume", "host": HOST, "zone": self._zone, **state}
        is_wanted = all(request.get_param(name) in (None, service[name]) for name in ("binary", "host"))
        write_json(response, {"services": [service] if is_wanted else []})


class _Quotas:
    """Only the size of one volume is limited."""

    def __init__(self, volumes: Volumes) -> None:
        self._store = volumes.store
        unlimited = ("volumes", "snapshots", "gigabytes", "backups", "backup_gigabytes", "groups")
        self._limits = dict.fromkeys(unlimited, -1) | {"per_volume_gigabytes": volumes.max_size}

    def on_get(self, request: falcon.Request, response: falcon.Response, project_id: str) -> None:
        used, quotas = self._usage(request, project_id), dict[str, object](self._limits)
        if request.get_param_as_bool("usage"):
            quotas = {name: {"limit": limit, "in_use": used[name], "reserved": 0} for name, limit in quotas.items()}
        write_json(response, {"quota_set": {"id": project_id, **quotas}})

    def on_get_defaults(self, request: falcon.Request, response: falcon.Response, project_id: str) -> None:
        write_json(response, {"quota_set": {"id": project_id, **self._limits}})

    def on_put(self, request: falcon.Request, response: falcon.Response, project_id: str) -> None:
        raise HttpError(400, "The built-in volume service has no quotas to set.")

    def on_delete(self, request: falcon.Request, response: falcon.Response, project_id: str) -> None:
        web.require_role(Caller.of(request.env), "reset quotas", "admin")

    def on_get_limits(self, request: falcon.Request, response: falcon.Response) -> None:
        used = self._usage(request, request.get_param("project_id") or Caller.of(request.env).project_id or "")
        absolute: dict[str, int] = {}
        for name, limit, usage in (
            ("volumes", "maxTotalVolumes", "totalVolumesUsed"),
            ("snapshots", "maxTotalSnapshots", "totalSnapshotsUsed"),
            ("gigabytes", "maxTotalVolumeGigabytes", "totalGigabytesUsed"),
            ("backups", "maxTotalBackups", "totalBackupsUsed"),
            ("backup_gigabytes", "maxTotalBackupGigabytes", "totalBackupGigabytesUsed"),
        ):
            absolute |= {limit: self._limits[name], usage: used[name]}
        write_json(response, {"limits": {"rate": [], "absolute": absolute}})

    def _usage(self, request: falcon.Request, project_id: str) -> dict[str, int]:
        if project_id != (caller := Caller.of(request.env)).project_id:
            web.require_role(caller, "see another project's quotas", "admin", "service")
        volumes = [item.size for item in self._store.all(Volume) if item.project_id == project_id]
        snapshots = [item.size for item in self._store.all(Snapshot) if item.project_id == project_id]
        counts = {"volumes": len(volumes), "snapshots": len(snapshots), "gigabytes": sum(volumes) + sum(snapshots)}
        return dict.fromkeys(self._limits, 0) | counts
