import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "api_0023"
down_revision = "api_0022"
additive = True


def upgrade() -> None:
    op.add_column("servers", sa.Column("crashes", sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql"), nullable=True))
