"""A live migration waits for the network service's event about each port."""

import sqlalchemy as sa
from alembic import op

revision = "api_0010"
down_revision = "api_0009"
additive = True


def upgrade() -> None:
    op.add_column("attachments", sa.Column("plugged", sa.Boolean(), nullable=False, server_default=sa.false()))
