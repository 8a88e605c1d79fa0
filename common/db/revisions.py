"""Which revisions of a schema this code can run on.

The code runs on its own revision, and on any later one that `wharfinger db sync` has marked as compatible. This allows
a rolling upgrade: the schema first, then the daemons one machine at a time.
"""

import functools
import importlib.resources
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from wharfinger.common.config import options
from wharfinger.common.db.database import Database
from wharfinger.common.db.schema import new_metadata, required, table
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol import versioning

metadata = new_metadata()
# Like Alembic's own table, this is not created by a migration, because every release must be able to read it.
compatibility = table(
    "schema_compatibility",
    metadata,
    required("schema_revision", sa.String(32), primary_key=True),
    required("code_revision", sa.String(32), primary_key=True),
)


class IncompatibleSchema(Unreachable):
    """The database answers, but this release must not use it."""


@dataclass(frozen=True)
class Schema:
    name: str
    # Revisions are PREFIX_0001, PREFIX_0002..., and each file after the first begins with its revision.
    prefix: str
    migrations: str

    @functools.cached_property
    def revision(self) -> str:
        """The revision that this code needs. It is read from the file names, so that no daemon loads Alembic."""
        files = importlib.resources.files(f"{self.migrations}.versions").iterdir()
        named = (re.match(rf"{self.prefix}_\d{{4}}", file.name) for file in files)
        return max((match[0] for match in named if match), default=f"{self.prefix}_0001")

    def check(self, cursor: Any) -> None:
        """Raises IncompatibleSchema. Takes a DBAPI cursor, because it runs while a connection is being opened."""
        cursor.execute("SELECT version_num FROM alembic_version")
        found = max((revision for (revision,) in cursor.fetchall()), default=f"{self.prefix}_0000")
        if not found.startswith(f"{self.prefix}_"):
            raise IncompatibleSchema(f"This is not the {self.name}: its schema is {found}.")
        if found < self.revision:
            raise IncompatibleSchema(
                f"The {self.name} is out of date: run `wharfinger db sync`. "
                f"Its schema is {found}, and Wharfinger {versioning.release()} needs {self.revision}."
            )
        if found > self.revision:
            cursor.execute("SELECT schema_revision, code_revision FROM schema_compatibility")
            if (found, self.revision) not in map(tuple, cursor.fetchall()):
                raise IncompatibleSchema(
                    f"The {self.name} has the schema {found}, which Wharfinger {versioning.release()} cannot use. "
                    "Install on this machine the release that last ran `wharfinger db sync`."
                )

    def enforce(self, database: Database, on_refusal: Callable[[str], None] = lambda reason: None) -> Database:
        """Check each new connection, so that it does not matter whether the daemon or the database starts first."""

        def check(connection: Any, record: object) -> None:
            try:
                self.check(connection.cursor())
            except IncompatibleSchema as error:
                on_refusal(str(error))
                raise

        sa.event.listen(database.engine, "connect", check)
        return database


# Keyed by the config section of the database.
SCHEMAS = {
    options.API_DATABASE: Schema("API database", "api", "wharfinger.apidb.migrations"),
    options.CELL_DATABASE: Schema("cell database", "cell", "wharfinger.cell.migrations"),
}
