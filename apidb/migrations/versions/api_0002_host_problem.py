"""A host can say why it cannot work."""

import sqlalchemy as sa
from alembic import op

revision = "api_0002"
down_revision = "api_0001"
additive = True


def upgrade() -> None:
    op.add_column("hosts", sa.Column("problem", sa.String(length=255), nullable=True))
