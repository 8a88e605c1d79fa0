"""Fills the peer's server list with copies of one server, made in SQL. Booting a thousand would take ten minutes."""

import sqlalchemy as sa

# The tables that a detailed list reads, each with the column that holds the server's ID.
TABLES = {
    ("nova", "instances"): "uuid",
    ("nova", "instance_extra"): "instance_uuid",
    ("nova", "instance_info_caches"): "instance_uuid",
    ("nova", "instance_system_metadata"): "instance_uuid",
    ("nova", "block_device_mapping"): "instance_uuid",
    ("nova_api", "instance_mappings"): "instance_uuid",
    ("nova_api", "request_specs"): "instance_uuid",
}
_COLUMNS = "SELECT column_name FROM information_schema.columns WHERE table_schema = %s AND table_name = %s"


def clone_server(database_url: str, server_id: str, copies: int) -> None:
    engine = sa.create_engine(database_url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        execute = connection.exec_driver_sql
        for (database, table), owner in TABLES.items():
            columns = [f"`{name}`" for name in execute(_COLUMNS, (database, table)).scalars() if name != "id"]
            execute(
                f"INSERT INTO {database}.{table} ({', '.join(columns)}) SELECT {', '.join(map(_copied, columns))}"
                f" FROM {database}.{table}, {database}.seq_1_to_{copies} WHERE {owner} = %(id)s",
                {"id": server_id},
            )
            execute(f"ANALYZE TABLE {database}.{table}").all()


def _copied(column: str) -> str:
    def renumbered(uuid: str) -> str:
        return f"CONCAT(LPAD(seq, 8, '0'), SUBSTRING({uuid}, 9))"

    if column == "`spec`":
        return f"REPLACE(spec, %(id)s, {renumbered('%(id)s')})"
    return renumbered(column) if column in ("`uuid`", "`instance_uuid`") else column
