"""A node says whether its driver binds ports itself. Until now, that followed from the driver's name."""

import sqlalchemy as sa
from alembic import op

revision = "api_0013"
down_revision = "api_0012"


def upgrade() -> None:
    op.add_column("nodes", sa.Column("binds_ports", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.execute("UPDATE nodes SET binds_ports = 1 WHERE hypervisor_type = 'ironic'")
