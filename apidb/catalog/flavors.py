"""Flavors, and the projects that may use private flavors. A server has its own copy, so any flavor can be deleted."""

from collections.abc import Callable

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.paging import Condition, equals
from wharfinger.apidb.schema.catalog_tables import flavor_projects, flavors
from wharfinger.common.db.database import Conflict
from wharfinger.common.db.documents import WideRecords
from wharfinger.common.model import Flavor


class FlavorRecord(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    name: str
    vcpus: int
    memory_mb: int
    root_gb: int
    ephemeral_gb: int = 0
    swap_mb: int = 0
    rxtx_factor: float = 1.0
    is_public: bool = True
    description: str | None = None
    extra_specs: dict[str, str] = {}
    created_at: float
    updated_at: float | None = None

    def for_server(self) -> Flavor:
        return msgspec.convert(self, Flavor, from_attributes=True)


class FlavorExists(Exception):
    def __init__(self, attribute: str) -> None:
        super().__init__(attribute)
        self.attribute = attribute


FLAVORS = WideRecords(flavors, FlavorRecord)


def usable_by(project_id: str | sa.BindParameter[str]) -> Condition:
    granted = sa.exists().where(flavor_projects.c.flavor_id == flavors.c.id, flavor_projects.c.project_id == project_id)
    return sa.or_(flavors.c.is_public, granted)


_ANY = FLAVORS.select.where(flavors.c.id == sa.bindparam("id"))
_USABLE = _ANY.where(usable_by(sa.bindparam("project_id")))


def find_flavor(connection: sa.Connection, flavor_id: str, project_id: str | None = None) -> FlavorRecord | None:
    """If a project is given, the flavor is returned only if that project may use it."""
    found = FLAVORS.read(connection, _USABLE if project_id else _ANY, {"id": flavor_id, "project_id": project_id})
    return next((flavor for flavor in found if flavor.id == flavor_id), None)


def add_flavor(connection: sa.Connection, flavor: FlavorRecord) -> None:
    for attribute in ("name", "id"):
        if FLAVORS.having(connection, attribute, [getattr(flavor, attribute)]):
            raise FlavorExists(attribute)
    try:
        FLAVORS.insert(connection, [flavor])
    except sa.exc.IntegrityError as error:
        raise Conflict from error


def lock_flavor(connection: sa.Connection, flavor_id: str, now: float) -> FlavorRecord | None:
    connection.execute(flavors.update().where(equals(flavors.c.id, flavor_id)).values(updated_at=now))
    return find_flavor(connection, flavor_id)


def change_flavor(
    connection: sa.Connection, flavor_id: str, now: float, change: Callable[[FlavorRecord], FlavorRecord]
) -> FlavorRecord | None:
    if (before := lock_flavor(connection, flavor_id, now)) is None:
        return None
    after = change(before)
    FLAVORS.save(connection, [before], [after])
    return after


def delete_flavor(connection: sa.Connection, flavor_id: str) -> bool:
    return bool(connection.execute(flavors.delete().where(equals(flavors.c.id, flavor_id))).rowcount)


def granted_projects(connection: sa.Connection, flavor_id: str) -> list[str]:
    project_id = flavor_projects.c.project_id
    query = sa.select(project_id).where(flavor_projects.c.flavor_id == flavor_id).order_by(project_id)
    return list(connection.scalars(query))


def grant(connection: sa.Connection, flavor_id: str, project_id: str) -> None:
    connection.execute(flavor_projects.insert().values(flavor_id=flavor_id, project_id=project_id))


def revoke(connection: sa.Connection, flavor_id: str, project_id: str) -> None:
    connection.execute(flavor_projects.delete().filter_by(flavor_id=flavor_id, project_id=project_id))
