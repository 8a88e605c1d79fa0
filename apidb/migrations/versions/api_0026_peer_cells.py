import sqlalchemy as sa
from alembic import op

revision = "api_0026"
down_revision = "api_0025"
additive = True


def upgrade() -> None:
    op.add_column("cells", sa.Column("peer_group", sa.String(255), nullable=True))
    op.add_column("drains", sa.Column("crosses_cells", sa.Boolean(), nullable=False, server_default=sa.false()))
