"""A host's evacuation gives up disks only on the operator's word."""

import sqlalchemy as sa
from alembic import op

revision = "api_0003"
down_revision = "api_0002"
additive = True


def upgrade() -> None:
    op.add_column("drains", sa.Column("discards_disks", sa.Boolean(), nullable=False, server_default=sa.false()))
