"""An attachment that contradicts itself is refused, both by its class and by the database."""

import contextlib
import copy
import json

import alembic.command
import msgspec
import pytest
import sqlalchemy as sa

from harness.databases import KEY
from tests.conductor.test_claim_states import add_row, add_server_and_node, database, new_url  # noqa: F401
from wharfinger.apidb import all_tables, key_rotation
from wharfinger.apidb.records.attachment import (
    Export,
    Failed,
    Goal,
    ImageAttachment,
    ImageRequest,
    Outdated,
    Pending,
    PendingDelete,
    Phase,
    PortAttachment,
    PortRequest,
    PortState,
    VolumeAttachment,
    VolumeRequest,
    VolumeState,
)
from wharfinger.apidb.records.server import Fault, Planned, Request
from wharfinger.apidb.schema.tables import ATTACHMENTS, attachments, volume_exports
from wharfinger.common.db import migrate
from wharfinger.common.db.database import Database
from wharfinger.common.db.encryption import keys_of
from wharfinger.common.model import Image, Vif

VIF = Vif(port_id="p", mac="m", network_id="n", network_name='"', vif_type="ovs")
CHANGE = Planned(kind="detach-interface", at=1.5, request=Request(id="r", user_id="u", project_id="p", now=1.5))
EXPORTS = {host: Export(id=f"to-{host}", connection={"auth_password": "chap-password"}) for host in ("host2", "host1")}
PORT = PortAttachment(
    id="port",
    server_id="x",
    position=0,
    request=PortRequest(network_id="n"),
    resource_id="p",
    preexisting=True,
    queued_change=CHANGE,
    goal=Goal.BOUND,
    hosts=("host1",),
    progress=Outdated(2.25),
    port=PortState(vif=VIF, standby_vif=VIF, activating=True),
    may_have_standby=True,
)
VOLUME = VolumeAttachment(
    id="volume",
    server_id="x",
    position=1,
    request=VolumeRequest(device="/dev/vdb"),
    resource_id="v",
    goal=Goal.BOUND,
    hosts=("host1", "host2"),
    progress=Pending(),
    volume=VolumeState(
        size_gb=1,
        exports=EXPORTS,
        pending_deletes={"old": PendingDelete(host="host3")},
        pending_exports={"slow": 9.5},
        attached_without_host=True,
    ),
)
IMAGE = ImageAttachment(
    id="image",
    server_id="x",
    position=2,
    request=ImageRequest(shelf=True),
    resource_id="i",
    goal=Goal.BOUND,
    progress=Failed(Fault(message="gone")),
    image=Image(id="i"),
)
ALL = [PORT, VOLUME, IMAGE]
# Each is a change to an attachment, and the constraint that it breaks.
CONTRADICTIONS = [
    (PORT, {"resource_id": None}, "preexisting_has_id"),
    (PORT, {"phase": Phase.DETACHING}, "no_change_after_detach"),
    (VOLUME, {"hosts": (), "goal": Goal.RELEASED}, "released_after_detach"),
    (VOLUME, {"phase": Phase.DETACHING, "goal": Goal.RELEASED}, "released_after_detach"),
    (VOLUME, {"delete_on_release": True}, "deleted_after_detach"),
]
# The classes have no way to express these.
WRONG_ROWS = [
    (PORT, {"request": IMAGE.request}, "kind"),
    (PORT, {"phase": None}, "device_columns"),
    (IMAGE, {"hosts": ()}, "device_columns"),
    (IMAGE, {"queued_change": CHANGE}, "device_columns"),
    (VOLUME, {"port": PORT.port}, "port_columns"),
    (PORT, {"plug_confirmed": None}, "port_columns"),
    (PORT, {"volume": VolumeState(size_gb=1)}, "volume_columns"),
    (IMAGE, {"delete_on_release": False}, "volume_columns"),
    (VOLUME, {"image": IMAGE.image}, "image_columns"),
    (PORT, {"status": "reconciled"}, "lease_while_running"),
    (VOLUME, {"status": "running"}, "lease_while_running"),
    (PORT, {"fault": IMAGE.fault}, "fault_while_failed"),
    (VOLUME, {"status": "failed"}, "fault_while_failed"),
]


@pytest.fixture
def stored(database):  # noqa: F811
    database.write(lambda db: ATTACHMENTS.insert(db, ALL))
    yield database
    database.write(lambda db: db.execute(attachments.delete()))


def read_all(stored):
    return stored.read(lambda db: ATTACHMENTS.read(db, ATTACHMENTS.select.order_by(attachments.c.position)))


@pytest.mark.parametrize(("item", "changes", "constraint"), CONTRADICTIONS)
def test_the_class_refuses_a_contradiction(item, changes, constraint):
    with pytest.raises(ValueError, match="cannot"):
        type(item)(**msgspec.structs.asdict(item) | changes)
    changed, (*allowed, last) = copy.copy(item), changes.items()
    for change in allowed:
        setattr(changed, *change)
    with pytest.raises(ValueError, match="cannot"):
        setattr(changed, *last)


@pytest.mark.parametrize(("item", "changes", "constraint"), CONTRADICTIONS + WRONG_ROWS)
def test_the_database_refuses_a_contradiction(stored, item, changes, constraint):
    with pytest.raises(sa.exc.DBAPIError, match=f"ck_attachments_{constraint}"):
        stored.write(lambda db: db.execute(attachments.update().where(attachments.c.id == item.id).values(changes)))
    assert read_all(stored) == ALL


def test_a_volume_has_a_row_for_each_host_in_the_order_of_export(stored):
    def rows():
        query = sa.select(*volume_exports.c["volume_id", "host", "cinder_attachment_id"]).order_by("number")
        return stored.read(lambda db: db.execute(query).all())

    assert rows() == [("v", "host2", "to-host2"), ("v", "host1", "to-host1")]
    assert list(read_all(stored)[1].exports) == ["host2", "host1"]
    moved = copy.copy(VOLUME)
    moved.volume = VolumeState(size_gb=1, exports={"host1": Export(id="new", connection={})})
    stored.write(lambda db: ATTACHMENTS.save(db, ALL, [PORT, moved]))
    assert (rows(), read_all(stored)) == ([("v", "host1", "new")], [PORT, moved])
    stored.write(lambda db: ATTACHMENTS.save(db, [moved], []))
    assert rows() == []


def test_the_exports_are_not_touched_without_a_volume(stored):
    statements = []

    def work(db):
        sa.event.listen(db, "before_cursor_execute", lambda *arguments: statements.append(arguments[2]))
        before = ATTACHMENTS.having(db, "id", ["port", "image"])
        ATTACHMENTS.save(db, before, [msgspec.structs.replace(item, attempts=1) for item in before])

    stored.write(work)
    assert [statement.split()[0] for statement in statements if "attachment" in statement] == ["SELECT", "UPDATE"]


@pytest.mark.parametrize("encrypted", [False, True])
def test_the_migration_keeps_what_the_flags_said(new_url, encrypted):  # noqa: F811
    def text(value):
        return msgspec.json.encode(value).decode()

    def store_old_rows(db):
        alembic.command.upgrade(migrate.alembic_config(db, all_tables.MIGRATIONS), "api_0010")
        add_server_and_node(db)
        volume = {"size_gb": 1, "exports": EXPORTS, "surplus": {"old": {"host": "host3"}}}
        volume = text(volume | {"unfinished": {"slow": 9.5}, "attached_unplaced": True})
        port = {"vif": text(VIF), "standby_vif": text(VIF), "down": 1, "had_standby": 1, "brought": 1}
        for item, flags in [
            (PORT, port | {"asked": text(CHANGE), "stale": 1, "leased_until": 2.25}),
            (VOLUME, {"volume": keys_of(db.dialect).encrypt(volume) if encrypted else volume, "stale": 1}),
            (IMAGE, {"image": text(IMAGE.image), "fault": text(IMAGE.fault)}),
        ]:
            same = {name: getattr(item, name) for name in ("id", "position", "resource_id")}
            hosts = json.dumps(getattr(item, "hosts", []))
            add_row(
                db, "attachments", request=text(item.request), phase="kept", goal="bound", hosts=hosts, **same, **flags
            )

    with contextlib.closing(Database(new_url(), keys=[KEY])) as old:
        old.write(store_old_rows, idle_seconds=60)
        migrate.upgrade(old, all_tables.MIGRATIONS)
        assert read_all(old) == ALL

        def is_exposed():
            tables = ("attachments", "volume_exports")
            return "chap-password" in old.read(
                lambda db: repr([db.exec_driver_sql(f"SELECT * FROM {name}").all() for name in tables])
            )

        assert is_exposed() is not encrypted
        key_rotation.encrypt_all(old)
        assert not is_exposed()
        assert read_all(old) == ALL
