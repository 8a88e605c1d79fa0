"""What hosts have reported about themselves so far becomes their record."""

import json

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

from wharfinger.apidb.hosts import identifiers
from wharfinger.common.reachability import is_loopback

revision = "api_0024"
down_revision = "api_0023"
additive = True

NODES = "SELECT host_id, hosts.name, address, storage_id, connector FROM nodes JOIN hosts ON hosts.id = host_id"


def upgrade() -> None:
    op.create_table(
        "host_differences",
        sa.Column("host_id", sa.String(length=36), nullable=False),
        sa.Column("differences", sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql"), nullable=False),
        sa.Column("accepted", sa.Boolean(), nullable=False),
        sa.Column("due", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["host_id"], ["hosts.id"], name=op.f("fk_host_differences_host_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("host_id"),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
        mysql_engine="InnoDB",
    )
    index = op.create_table(
        "host_identifiers",
        sa.Column("host_id", sa.String(length=36), nullable=False),
        sa.Column("digest", sa.String(length=32), nullable=False),
        sa.Column("loopback", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["host_id"], ["hosts.id"], name=op.f("fk_host_identifiers_host_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("host_id", "digest"),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
        mysql_engine="InnoDB",
    )
    op.create_index(op.f("ix_host_identifiers_digest"), "host_identifiers", ["digest"])
    found = {
        (host_id, digest, is_loopback(address))
        for host_id, name, address, storage_id, connector in op.get_bind().execute(sa.text(NODES))
        for digest in identifiers.of_node(name, address, storage_id, json.loads(connector))
    }
    op.bulk_insert(index, [dict(zip(index.c.keys(), row, strict=True)) for row in sorted(found)])
