"""Hosts can be enrolled, and nodes pass only between enrolled peers.

Any host of a cell could take over a node before. So that bare-metal standbys and changes of shard go on working, the
hosts that own or list bare-metal nodes, and have no node of another kind, become the peer group `ironic`.
"""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "api_0008"
down_revision = "api_0007"
additive = True

BARE_METAL = "(nodes.hypervisor_type = 'ironic' OR nodes.whole <> '{}')"
ENROL_PEERS = f"""
    INSERT INTO enrolments (name, cell, aggregate_uuids, peer_group)
    SELECT name, cell, '[]', 'ironic' FROM hosts
    WHERE id IN (
        SELECT host_id FROM nodes WHERE {BARE_METAL}
        UNION SELECT node_bids.host_id FROM node_bids JOIN nodes ON nodes.id = node_id WHERE {BARE_METAL}
    )
    AND id NOT IN (SELECT host_id FROM nodes WHERE NOT {BARE_METAL})
    AND name NOT IN (SELECT name FROM enrolments)
"""


def upgrade() -> None:
    op.create_table(
        "enrolments",
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("cell", sa.String(length=255), nullable=False),
        sa.Column("aggregate_uuids", sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql"), nullable=False),
        sa.Column("peer_group", sa.String(length=255), nullable=True),
        sa.Column("host_id", sa.String(length=36), nullable=True),
        sa.Column("public_key", sa.String(length=255), nullable=True),
        sa.Column("earlier_boot_id", sa.String(length=255), nullable=True),
        sa.UniqueConstraint("host_id", name=op.f("uq_enrolments_host_id")),
        sa.ForeignKeyConstraint(["cell"], ["cells.name"], name=op.f("fk_enrolments_cell"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("name"),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
        mysql_engine="InnoDB",
    )
    op.create_index(op.f("ix_enrolments_cell"), "enrolments", ["cell"])
    op.execute(ENROL_PEERS)
    op.add_column("hosts", sa.Column("installation_id", sa.String(length=255), nullable=True))
