"""`wharfinger db`."""

import contextlib
from collections.abc import Sequence

import sqlalchemy as sa

from wharfinger.apidb import key_rotation
from wharfinger.apidb.schema import grants
from wharfinger.common.config import loading, options
from wharfinger.common.db import migrate
from wharfinger.common.db.database import Database
from wharfinger.common.db.revisions import SCHEMAS
from wharfinger.common.errors import SetupError


def sync(config_arguments: Sequence[str]) -> None:
    conf = loading.load("wharfinger", config_arguments)
    sections = [section for section in SCHEMAS if loading.is_set(conf, section, "connection")]
    if len(sections) != 1:
        raise SetupError(
            "Give a --config-file that sets either [api_database] connection or [database] connection"
            + (", not both: no process may hold both credentials." if sections else ".")
        )
    schema = SCHEMAS[sections[0]]
    with contextlib.closing(Database.from_config(conf, sections[0], long_statements=True)) as database:
        try:
            if count := upgrade(database, sections[0]):
                print(f"Encrypted {count} secret value(s) with the first key.")
        except sa.exc.DBAPIError as error:
            raise SetupError(f"The {schema.name} could not be upgraded: {error.orig}") from error
    print(f"The {schema.name} is up to date.")


def upgrade(database: Database, section: str) -> int:
    """Upgrade the schema. Returns the number of values that were encrypted."""
    migrate.upgrade(database, SCHEMAS[section].migrations)
    return key_rotation.encrypt_all(database) if section == options.API_DATABASE else 0


def show_grants(database: str, account_prefix: str) -> None:
    for daemon in grants.GRANTS:
        print(*(f"{sql};" for sql in grants.statements(daemon, database, account_prefix + daemon)), sep="\n")
