"""A libvirt domain from before this revision keeps its name, which the API now shows, and lacks Nova's metadata."""

import sqlalchemy as sa
from alembic import op

revision = "api_0019"
down_revision = "api_0018"
additive = True


def upgrade() -> None:
    op.add_column("servers", sa.Column("guest_name", sa.String(length=255), nullable=True))
    op.create_table(
        "undescribed_guests",
        sa.Column("server_id", sa.String(length=36), nullable=False),
        sa.PrimaryKeyConstraint("server_id"),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
        mysql_engine="InnoDB",
    )
    on_libvirt = "FROM claims JOIN nodes ON nodes.id = claims.node_id WHERE nodes.hypervisor_type = 'QEMU'"
    op.execute(f"INSERT INTO undescribed_guests (server_id) SELECT DISTINCT claims.server_id {on_libvirt}")
    servers = sa.table("servers", sa.column("id", sa.String), sa.column("guest_name", sa.String))
    listed = sa.select(sa.table("undescribed_guests", sa.column("server_id")))
    op.execute(servers.update().where(servers.c.id.in_(listed)).values(guest_name="wharfinger-" + servers.c.id))
