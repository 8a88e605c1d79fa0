"""The conductor stores what a server's operation waits for."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "api_0014"
down_revision = "api_0013"


def upgrade() -> None:
    op.add_column("servers", sa.Column("waits_for", sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql"), nullable=True))
    # A conductor soon processes every other server that has an operation. These may wait for days.
    op.execute(
        "UPDATE servers SET waits_for = 'its owner to confirm or revert'"
        " WHERE vm_state = 'resized' AND task_state IS NULL"
    )
