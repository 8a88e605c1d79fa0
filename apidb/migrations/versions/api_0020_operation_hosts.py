import sqlalchemy as sa
from alembic import op

revision = "api_0020"
down_revision = "api_0019"
additive = True


def upgrade() -> None:
    op.add_column("operations", sa.Column("host", sa.String(length=255), nullable=True))
