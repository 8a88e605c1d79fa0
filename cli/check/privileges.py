"""Checks that a database account has the privileges that its daemon needs, and none on other tables."""

import re
from collections.abc import Iterator

import sqlalchemy as sa

from wharfinger.apidb import all_tables
from wharfinger.apidb.schema import grants
from wharfinger.cli.check.results import CheckResult, failed
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable

# These statements match no row, but the server checks the privilege first.
TEST_STATEMENTS = {
    "SELECT": "SELECT {columns} FROM {table} WHERE 0",
    "INSERT": "INSERT INTO {table} SELECT * FROM {table} WHERE 0",
    "UPDATE": "UPDATE {table} SET {key} = NULL WHERE 0",
    "DELETE": "DELETE FROM {table} WHERE 0",
}
KEYS = {name: table.c[0].name for part in all_tables.METADATA for name, table in part.tables.items()}
ADVICE = "`wharfinger db grants` prints the right grants."


def probe(database: Database, kind: str) -> Iterator[CheckResult]:
    granted = grants.GRANTS.get(kind, {grants.ALL_TABLES: "ALL"})
    for table, privileges in granted.items():
        for privilege, columns in re.findall(r"(\w+)(?: \((.*?)\))?", privileges.replace("ALL", grants.ROWS)):
            sample = "alembic_version" if table == grants.ALL_TABLES else table
            statement = TEST_STATEMENTS[privilege].format(
                table=sample, columns=columns or "*", key=KEYS.get(sample, "version_num")
            )
            if refusal := _refusal(database, statement):
                yield failed(f"This daemon must be able to {'read' if privilege == 'SELECT' else 'write'}. {refusal}")
                return
    if grants.ALL_TABLES not in granted and database.engine.dialect.name != "sqlite":
        # The server lists only the tables in which the account has a privilege.
        visible = database.read(lambda connection: sa.inspect(connection).get_table_names())
        if extra := sorted(set(visible) - granted.keys()):
            yield failed(f"This daemon's account must have no privilege in {', '.join(extra)}. {ADVICE}")


def _refusal(database: Database, statement: str) -> str | None:
    try:
        database.read(lambda connection: connection.exec_driver_sql(statement).close())
    except Unreachable as error:
        return str(error)
    except sa.exc.DBAPIError as error:
        return str(error.orig)
    return None
