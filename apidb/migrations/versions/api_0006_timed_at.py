"""A server records when its timers were set, so that they can follow a clock that is set back."""

import sqlalchemy as sa
from alembic import op

revision = "api_0006"
down_revision = "api_0005"
additive = True


def upgrade() -> None:
    op.add_column("servers", sa.Column("timed_at", sa.Double(), nullable=True))
    op.create_index(op.f("ix_servers_timed_at"), "servers", ["timed_at"], unique=False)
