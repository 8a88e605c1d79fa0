"""Fences of hosts, and the confirmed fence that has forced a host down."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "api_0021"
down_revision = "api_0020"
additive = True


def upgrade() -> None:
    text = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql")
    op.create_table(
        "fences",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.String(length=36), nullable=False),
        sa.Column("host_id", sa.String(length=36), nullable=False),
        sa.Column("host", sa.String(length=255), nullable=False),
        sa.Column("active_for", sa.String(length=36), nullable=True),
        sa.Column("automatic", sa.Boolean(), nullable=False),
        sa.Column("reason", text, nullable=False),
        sa.Column("request", text, nullable=False),
        sa.Column("boot_id", sa.String(length=255), nullable=False),
        sa.Column("status", sa.String(length=32), nullable=False),
        sa.Column("cause", text, nullable=False),
        sa.Column("calls", sa.Integer(), nullable=False),
        sa.Column("next_call_at", sa.Double(), nullable=False),
        sa.Column("sent_at", sa.Double(), nullable=True),
        sa.Column("off_at", sa.Double(), nullable=True),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id", name="uq_fences_id"),
        sa.UniqueConstraint("active_for", name="uq_fences_active_for"),
        sa.CheckConstraint("(active_for IS NULL) = (finished_at IS NOT NULL)", name="ck_fences_open_until_finished"),
        sa.CheckConstraint("status <> 'confirmed' OR off_at IS NOT NULL", name="ck_fences_confirmed_after_off"),
        sa.CheckConstraint("status <> 'withdrawn' OR sent_at IS NULL", name="ck_fences_withdrawn_unsent"),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
        mysql_engine="InnoDB",
    )
    for column in ("host_id", "host", "finished_at"):
        op.create_index(op.f(f"ix_fences_{column}"), "fences", [column])
    op.add_column("hosts", sa.Column("fence_id", sa.String(length=36), nullable=True))
    op.create_index(op.f("ix_hosts_fence_id"), "hosts", ["fence_id"])
