"""Copies of one server in the peer's databases, to be listed. Booting a thousand would take it ten minutes."""

import pymysql

# What a detailed list reads, with the column that names the server.
TABLES = {
    ("nova_cell1", "instances"): "uuid",
    ("nova_cell1", "instance_extra"): "instance_uuid",
    ("nova_cell1", "instance_info_caches"): "instance_uuid",
    ("nova_cell1", "instance_system_metadata"): "instance_uuid",
    ("nova_cell1", "block_device_mapping"): "instance_uuid",
    ("nova_api", "instance_mappings"): "instance_uuid",
    ("nova_api", "request_specs"): "instance_uuid",
}
_COLUMNS = "SELECT column_name FROM information_schema.columns WHERE table_schema = %s AND table_name = %s"


def clone_server(port: int, server_id: str, copies: int) -> None:
    login = pymysql.connect(host="127.0.0.1", port=port, user="peer", password="peer", autocommit=True)
    with login as connection, connection.cursor() as cursor:
        for (database, table), owner in TABLES.items():
            cursor.execute(_COLUMNS, (database, table))
            columns = [f"`{name}`" for (name,) in cursor.fetchall() if name != "id"]
            cursor.execute(
                f"INSERT INTO {database}.{table} ({', '.join(columns)}) SELECT {', '.join(map(_copied, columns))}"
                f" FROM {database}.{table}, {database}.seq_1_to_{copies} WHERE {owner} = %(id)s",
                {"id": server_id},
            )
            cursor.execute(f"ANALYZE TABLE {database}.{table}")


def _copied(column: str) -> str:
    def renumbered(uuid: str) -> str:
        return f"CONCAT(LPAD(seq, 8, '0'), SUBSTRING({uuid}, 9))"

    if column == "`spec`":
        return f"REPLACE(spec, %(id)s, {renumbered('%(id)s')})"
    return renumbered(column) if column in ("`uuid`", "`instance_uuid`") else column
