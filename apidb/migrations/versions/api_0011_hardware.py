"""A guest's hardware record is stored with its claim, and with its server while that has no claim."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "api_0011"
down_revision = "api_0010"
additive = True


def upgrade() -> None:
    for table in ("claims", "servers"):
        op.add_column(table, sa.Column("hardware", sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql"), nullable=True))
