"""Attachments get a kind and a status in place of their flags, and each export of a volume gets a row.

SQLite cannot add a constraint to a table, so the rows are copied to a new one.
"""

import json
from typing import Any

import sqlalchemy as sa
from alembic import context, op
from sqlalchemy.dialects import mysql

revision = "api_0016"
down_revision = "api_0015"

OLD = "attachments_before_kinds"
ROWS_PER_PAGE = 5000
ID, NAME, WORD = sa.String(length=36), sa.String(length=255), sa.String(length=32)
DOCUMENT = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql")
OPTIONS: dict[str, Any] = {"mysql_charset": "utf8mb4", "mysql_collate": "utf8mb4_bin", "mysql_engine": "InnoDB"}
RULES = {
    "kind": "kind IN ('port', 'volume', 'image') AND INSTR(request, kind) = 10",
    "device_columns": "(kind = 'image') = (preexisting IS NULL) AND (kind = 'image') = (phase IS NULL)"
    " AND (kind = 'image') = (hosts IS NULL) AND (kind <> 'image' OR queued_change IS NULL)",
    "port_columns": "(kind = 'port') = (plug_confirmed IS NOT NULL)"
    " AND (kind = 'port') = (may_have_standby IS NOT NULL) AND (kind = 'port' OR port IS NULL)",
    "volume_columns": "(kind = 'volume') = (delete_on_release IS NOT NULL) AND (kind = 'volume' OR volume IS NULL)",
    "image_columns": "kind = 'image' OR image IS NULL",
    "lease_while_running": "(status IN ('running', 'outdated')) = (leased_until IS NOT NULL)",
    "fault_while_failed": "(status = 'failed') = (fault IS NOT NULL)",
    "preexisting_has_id": "NOT preexisting OR resource_id IS NOT NULL",
    "released_after_detach": "goal <> 'released' OR (phase = 'detaching' AND hosts = '[]')",
    "deleted_after_detach": "NOT delete_on_release OR phase = 'detaching'",
    "no_change_after_detach": "phase <> 'detaching' OR queued_change IS NULL",
}
UNCHANGED = ("id", "server_id", "position", "request", "resource_id", "attempts", "retry_at", "recheck_at")
PHASES = {"joining": "attaching", "kept": "attached", "leaving": "detaching"}
VOLUME_KEYS = {
    "surplus": "pending_deletes",
    "unfinished": "pending_exports",
    "attached_unplaced": "attached_without_host",
}


def upgrade() -> None:
    connection = op.get_bind()
    if not sa.inspect(connection).has_table(OLD):
        if any(column["name"] == "kind" for column in sa.inspect(connection).get_columns("attachments")):
            # An earlier run was stopped after its last change.
            return
        if connection.dialect.name == "mysql":
            # The names of foreign keys are unique in the whole database.
            op.drop_constraint("fk_attachments_server_id", "attachments", type_="foreignkey")
        op.rename_table("attachments", OLD)
    attachments, exports = _create_attachments(), _create_exports()
    connection.execute(exports.delete())
    connection.execute(attachments.delete())
    page = sa.text(f"SELECT * FROM {OLD} WHERE id > :after ORDER BY id LIMIT {ROWS_PER_PAGE}")
    after = ""
    while rows := connection.execute(page, {"after": after}).all():
        converted = [_convert(row) for row in rows]
        nulls = dict.fromkeys(attachments.c.keys())
        connection.execute(attachments.insert(), [nulls | new for new, _ in converted])
        if exported := [export for _, its_exports in converted for export in its_exports]:
            connection.execute(exports.insert(), exported)
        after = rows[-1].id
    op.drop_table(OLD)


def _convert(old: sa.Row[Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Returns the new row, and the rows of its exports."""
    kind, released = json.loads(old.request)["type"], old.goal == "freed"
    new = {name: getattr(old, name) for name in UNCHANGED} | {
        "kind": kind,
        "goal": "released" if released else old.goal,
    }
    if old.leased_until is not None:
        new |= {"status": "outdated" if old.stale else "running", "leased_until": old.leased_until}
    elif old.fault is not None:
        new |= {"status": "failed", "fault": old.fault}
    else:
        new["status"] = "reconciled" if old.reached else "pending"
    if kind == "image":
        return new | {"image": old.image}, []

    phase = "detaching" if released else PHASES[old.phase]
    queued = None if phase == "detaching" else old.asked
    new |= {"preexisting": old.brought, "phase": phase, "queued_change": queued, "hosts": old.hosts}
    if kind == "port":
        if old.vif is not None:
            vifs = {"vif": json.loads(old.vif), "standby_vif": json.loads(old.standby_vif or "null")}
            new["port"] = json.dumps(vifs | {"activating": bool(old.down)})
        return new | {"plug_confirmed": old.plugged, "may_have_standby": old.had_standby}, []

    new["delete_on_release"] = bool(old.discard) and phase == "detaching"
    if old.volume is None:
        return new, []
    keys = context.config.attributes["keys"]
    text = keys.decrypt(old.volume)
    # `db sync` encrypts afterwards whatever was stored unencrypted.
    protect = str if text == old.volume else keys.encrypt
    volume = {VOLUME_KEYS.get(key, key): value for key, value in json.loads(text).items()}
    exports = [
        {
            "attachment_id": old.id,
            "volume_id": old.resource_id,
            "host": host,
            "cinder_attachment_id": export["id"],
            "connection": protect(json.dumps(export["connection"])),
        }
        for host, export in volume.pop("exports", {}).items()
    ]
    return new | {"volume": json.dumps(volume)}, exports


def _create_attachments() -> sa.Table:
    return op.create_table(
        "attachments",
        sa.Column("id", ID, nullable=False),
        sa.Column("server_id", ID, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("kind", WORD, nullable=False),
        sa.Column("request", DOCUMENT, nullable=False),
        sa.Column("resource_id", NAME),
        sa.Column("goal", WORD, nullable=False),
        sa.Column("status", WORD, nullable=False),
        sa.Column("leased_until", sa.Double()),
        sa.Column("fault", DOCUMENT),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("retry_at", sa.Double(), nullable=False),
        sa.Column("recheck_at", sa.Double()),
        sa.Column("preexisting", sa.Boolean()),
        sa.Column("phase", WORD),
        sa.Column("queued_change", DOCUMENT),
        sa.Column("hosts", DOCUMENT),
        sa.Column("port", DOCUMENT),
        sa.Column("plug_confirmed", sa.Boolean()),
        sa.Column("may_have_standby", sa.Boolean()),
        sa.Column("volume", DOCUMENT),
        sa.Column("delete_on_release", sa.Boolean()),
        sa.Column("image", DOCUMENT),
        sa.ForeignKeyConstraint(["server_id"], ["servers.id"], name=op.f("fk_attachments_server_id")),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("resource_id", name=op.f("uq_attachments_resource_id")),
        sa.UniqueConstraint("server_id", "position", name=op.f("uq_attachments_server_id_position")),
        *(sa.CheckConstraint(rule, name=f"ck_attachments_{name}") for name, rule in RULES.items()),
        **OPTIONS,
    )


def _create_exports() -> sa.Table:
    exports = op.create_table(
        "volume_exports",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("attachment_id", ID, nullable=False),
        sa.Column("volume_id", NAME, nullable=False),
        sa.Column("host", NAME, nullable=False),
        sa.Column("cinder_attachment_id", NAME, nullable=False),
        sa.Column("connection", DOCUMENT, nullable=False),
        sa.ForeignKeyConstraint(
            ["attachment_id"], ["attachments.id"], name=op.f("fk_volume_exports_attachment_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("volume_id", "host", name=op.f("uq_volume_exports_volume_id_host")),
        **OPTIONS,
    )
    op.create_index(op.f("ix_volume_exports_attachment_id"), "volume_exports", ["attachment_id"])
    return exports
