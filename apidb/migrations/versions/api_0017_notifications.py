"""A notification has its publisher and its request, and the usage audit records how far it has come."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "api_0017"
down_revision = "api_0016"
additive = True

DOCUMENT = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql")


def upgrade() -> None:
    op.add_column("notifications", sa.Column("publisher", sa.String(512), nullable=False, server_default=""))
    op.add_column("notifications", sa.Column("context", DOCUMENT, nullable=True))
    waiting = sa.table("notifications", sa.column("publisher", sa.String), sa.column("host", sa.String))
    publisher = sa.func.coalesce("nova-compute:" + waiting.c.host, "nova-conductor:unknown")
    op.execute(waiting.update().values(publisher=publisher))
    op.create_table(
        "usage_spans",
        sa.Column("id", sa.String(length=36), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["id"], ["servers.id"], name=op.f("fk_usage_spans_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
        mysql_engine="InnoDB",
    )
    op.create_table(
        "usage_audit_pages",
        sa.Column("ending", sa.BigInteger(), nullable=False, autoincrement=False),
        sa.Column("after_number", sa.BigInteger(), nullable=False, autoincrement=False),
        sa.Column("last_number", sa.BigInteger(), nullable=False),
        sa.Column("beginning", sa.BigInteger(), nullable=False),
        sa.Column("is_last", sa.Boolean(), nullable=False),
        sa.Column("counts", DOCUMENT, nullable=False),
        sa.PrimaryKeyConstraint("ending", "after_number"),
        sa.UniqueConstraint("beginning", "after_number", name=op.f("uq_usage_audit_pages_beginning_after_number")),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
        mysql_engine="InnoDB",
    )
