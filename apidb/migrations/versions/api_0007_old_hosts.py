"""Hosts that run 0.1.0 take no orders until they are upgraded."""

import sqlalchemy as sa
from alembic import op

revision = "api_0007"
down_revision = "api_0006"


def upgrade() -> None:
    hosts = sa.table("hosts", sa.column("release"), sa.column("problem"))
    problem = "It awaits its upgrade: wharfinger-compute 0.1.0 takes no orders from this control plane."
    op.execute(hosts.update().where(hosts.c.release == "0.1.0").values(problem=problem))
