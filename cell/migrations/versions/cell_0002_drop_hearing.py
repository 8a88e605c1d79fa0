"""Each replica of a cell now remembers for itself how long it has been listening."""

from alembic import op

revision = "cell_0002"
down_revision = "cell_0001"


def upgrade() -> None:
    op.drop_table("hearing")
