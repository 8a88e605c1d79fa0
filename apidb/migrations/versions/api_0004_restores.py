"""A host's report puts a server on hold only if that host has held it, or after a declared restore."""

import sqlalchemy as sa
from alembic import op

revision = "api_0004"
down_revision = "api_0003"
additive = True


def upgrade() -> None:
    # An earlier doubt may come from a restore that is still being settled, so it goes on holding its server.
    op.add_column("doubts", sa.Column("holds_server", sa.Boolean(), nullable=False, server_default=sa.true()))
    op.create_table(
        "restores",
        sa.Column("id", sa.String(length=36), nullable=False),
        sa.Column("declared_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
        mysql_engine="InnoDB",
    )
