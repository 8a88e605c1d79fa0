"""Locking a host or a drain changes its row, so that the lock holds across Galera."""

import sqlalchemy as sa
from alembic import op

revision = "api_0005"
down_revision = "api_0004"
additive = True


def upgrade() -> None:
    for table in ("hosts", "drains"):
        op.add_column(table, sa.Column("lock_count", sa.BigInteger(), nullable=False, server_default="0"))
