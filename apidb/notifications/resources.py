"""The notifications about services, aggregates, flavors, keypairs and server groups.

Call each function in the transaction that makes the change. None reads or writes while notifications are off.
"""

import contextlib
import functools
from collections.abc import Collection, Iterator, Sequence

import sqlalchemy as sa

from wharfinger.apidb.catalog import flavors, server_groups
from wharfinger.apidb.catalog.keypairs import KeypairRecord
from wharfinger.apidb.hosts.aggregates import Aggregate, load_host_names
from wharfinger.apidb.hosts.services import Service, find_services
from wharfinger.apidb.notifications.notifier import Notifier, Payload
from wharfinger.apidb.notifications.versioned import flavor_payload, nova_object, timestamp
from wharfinger.apidb.schema.tables import hosts
from wharfinger.common.db.locks import lock_rows

# The service version of the Nova release whose payloads these are.
SERVICE_VERSION = 74


@contextlib.contextmanager
def changing_services(connection: sa.Connection, notifier: Notifier, host_ids: Collection[str]) -> Iterator[None]:
    """Lock these hosts, and announce those that the block adds, removes, disables, enables or forces down."""
    if not notifier.settings.versioned:
        yield
        return
    lock_rows(connection, hosts, hosts.c.id.in_(host_ids))
    before = find_services(connection, host_ids)
    yield
    after = find_services(connection, host_ids)
    for host_id, service in (before | after).items():
        if host_id in before and host_id in after and _status(before[host_id]) == _status(service):
            continue
        event = "create" if host_id not in before else "update" if host_id in after else "delete"
        notifier.versioned(f"service.{event}", functools.partial(_service, service), compute_host=service.name)


def _status(service: Service) -> Payload:
    return {
        "disabled": bool(service.disabled or service.problem),
        "disabled_reason": service.disabled_reason or service.problem,
        "forced_down": service.forced_down,
    }


def _service(service: Service) -> Payload:
    return nova_object(
        "ServiceStatusPayload",
        uuid=service.id,
        host=service.name,
        binary="nova-compute",
        topic="compute",
        availability_zone=service.zone,
        last_seen_up=timestamp(service.heard_at()),
        report_count=0,
        version=SERVICE_VERSION,
        **_status(service),
    )


def aggregate(connection: sa.Connection, notifier: Notifier, event: str, found: Aggregate, **request: object) -> None:
    """`event` is the versioned name without `aggregate.`. `request` has the unversioned payload's extra fields."""

    def new() -> Payload:
        members = load_host_names(connection, [found.uuid])[found.uuid]
        names = {"id": found.id or None, "uuid": found.uuid, "name": found.name}
        return nova_object("AggregatePayload", **names, hosts=members, metadata=found.metadata)

    notifier.versioned(f"aggregate.{event}", new)
    if not event.startswith("cache_images"):
        old = {**request, "aggregate_id": found.id} if found.id else request
        publisher = f"aggregate.{found.id or found.name}"
        notifier.unversioned(f"aggregate.{event.replace('_', '')}", lambda: old, publisher=publisher)


def images_cached(
    notifier: Notifier,
    found: Aggregate,
    host: str,
    cached: Sequence[str],
    failed: Sequence[str],
    index: int,
    total: int,
) -> None:
    """`host` is the `index`th of the `total` hosts to finish."""
    names = {"id": found.id, "uuid": found.uuid, "name": found.name, "host": host}
    progress = {"images_cached": cached, "images_failed": failed, "index": index, "total": total}
    notifier.versioned(
        "aggregate.cache_images.progress", lambda: nova_object("AggregateCachePayload", **names, **progress)
    )


def flavor(connection: sa.Connection, notifier: Notifier, event: str, flavor_id: str) -> None:
    """Call this after a create or an update, and before a delete."""
    if notifier.settings.versioned and (found := flavors.find_flavor(connection, flavor_id)):
        projects = flavors.granted_projects(connection, flavor_id)
        notifier.versioned(f"flavor.{event}", lambda: flavor_payload(found.for_server(), projects, found.description))


def keypair(notifier: Notifier, action: str, found: KeypairRecord) -> None:
    fields = {name: getattr(found, name) for name in ("user_id", "name", "type", "public_key", "fingerprint")}
    old = {"tenant_id": notifier.request.project_id, "user_id": notifier.request.user_id, "key_name": found.name}
    for phase in ("start", "end"):
        notifier.versioned(f"keypair.{action}.{phase}", lambda: nova_object("KeypairPayload", **fields))
        notifier.unversioned(f"keypair.{action}.{phase}", lambda: old)


def server_group(
    connection: sa.Connection, notifier: Notifier, event: str, group_id: str, added: Sequence[str] = ()
) -> None:
    """Call this after a create or after servers were `added`, and before a delete."""
    if not (notifier.settings.enabled and (group := server_groups.find_group(connection, group_id))):
        return
    rules = {"max_server_per_host": str(group.max_per_host)} if group.max_per_host else {}
    fields = {"name": group.name, "project_id": group.project_id, "user_id": group.user_id, "policy": group.policy}

    def new() -> Payload:
        members = server_groups.load_members(connection, [group_id])[group_id]
        more = {"policies": [group.policy], "rules": rules, "members": members, "hosts": None}
        return nova_object("ServerGroupPayload", uuid=group_id, **fields, **more)

    details: dict[str, Payload] = {"create": fields, "add_member": {"instance_uuids": added}}
    old = {"server_group_id": group_id, **details.get(event, {})}
    notifier.versioned(f"server_group.{event}", new)
    publisher = f"servergroup.{notifier.settings.host}"
    notifier.unversioned(f"servergroup.{event.replace('_', '')}", lambda: old, publisher=publisher)
