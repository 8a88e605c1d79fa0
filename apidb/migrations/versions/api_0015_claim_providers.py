"""A claim stores its resources by provider. Those of an existing claim are all on its node's own provider."""

import sqlalchemy as sa
from alembic import op

revision = "api_0015"
down_revision = "api_0014"


def upgrade() -> None:
    claims = sa.table("claims", sa.column("node_id", sa.Text), sa.column("resources", sa.Text))
    # A row that an interrupted run has converted already ends with two braces.
    flat = claims.update().where(~claims.c.resources.endswith("}}"))
    op.execute(flat.values(resources='{"' + claims.c.node_id + '":' + claims.c.resources + "}"))
