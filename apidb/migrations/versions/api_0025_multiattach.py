"""A multiattach volume can have a row for each of its servers. Any other resource still has only one."""

import sqlalchemy as sa
from alembic import op

revision = "api_0025"
down_revision = "api_0024"
additive = True

# The columns of each table's unique constraint, before and after.
UNIQUE = {
    "attachments": (["resource_id"], ["resource_id", "shared_by"]),
    "volume_exports": (["volume_id", "host"], ["attachment_id", "host"]),
}


def upgrade() -> None:
    op.add_column("attachments", sa.Column("shared_by", sa.String(length=36), nullable=False, server_default=""))
    if op.get_bind().dialect.name == "sqlite":
        _recreate_tables()
        return
    for table, (before, after) in UNIQUE.items():
        op.create_unique_constraint(_name(table, after), table, after)
        op.drop_constraint(_name(table, before), table, type_="unique")


def _recreate_tables() -> None:
    """SQLite cannot change a constraint. Alembic's batch mode would lose the exports when it drops the attachments."""
    query = sa.text("SELECT sql FROM sqlite_master WHERE tbl_name = :table AND sql IS NOT NULL ORDER BY type DESC")
    definitions = {table: op.get_bind().scalars(query, {"table": table}).all() for table in UNIQUE}
    for table in reversed(UNIQUE):
        op.execute(f"CREATE TABLE kept_{table} AS SELECT * FROM {table}")
        op.drop_table(table)
    for table, columns in UNIQUE.items():
        before, after = (f"{_name(table, each)} UNIQUE ({', '.join(each)})" for each in columns)
        for statement in definitions[table]:
            op.execute(statement.replace(before, after))
        op.execute(f"INSERT INTO {table} SELECT * FROM kept_{table}")
        op.drop_table(f"kept_{table}")


def _name(table: str, columns: list[str]) -> str:
    return "_".join(["uq", table, *columns])
