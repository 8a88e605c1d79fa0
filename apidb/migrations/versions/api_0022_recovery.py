"""What automatic recovery needs to know about hosts, and its pause switch."""

import sqlalchemy as sa
from alembic import op

revision = "api_0022"
down_revision = "api_0021"
additive = True


def upgrade() -> None:
    op.add_column("hosts", sa.Column("witness", sa.String(length=32), nullable=True))
    op.add_column("hosts", sa.Column("stopped_boot_id", sa.String(length=255), nullable=True))
    op.add_column("hosts", sa.Column("down_at", sa.Double(), nullable=True))
    op.create_index(op.f("ix_hosts_up"), "hosts", ["up"])
    op.create_table(
        "recovery_pauses",
        sa.Column("id", sa.String(length=36), nullable=False),
        sa.Column("user_id", sa.String(length=255), nullable=True),
        sa.Column("reason", sa.String(length=255), nullable=True),
        sa.Column("paused_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
        mysql_engine="InnoDB",
    )
