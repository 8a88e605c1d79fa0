"""The servers of one request get a host each, or none keeps one. Those accepted earlier go on one by one."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "api_0009"
down_revision = "api_0008"
additive = True

DOCUMENT = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql")


def upgrade() -> None:
    op.create_table(
        "reservations",
        sa.Column("id", sa.String(length=255), nullable=False),
        sa.Column("lock_count", sa.BigInteger(), nullable=False, server_default="0"),
        sa.Column("server_ids", DOCUMENT, nullable=False),
        sa.Column("unplaced", DOCUMENT, nullable=False),
        sa.Column("placed", DOCUMENT, nullable=False),
        sa.Column("fault", DOCUMENT, nullable=True),
        sa.PrimaryKeyConstraint("id"),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
        mysql_engine="InnoDB",
    )
