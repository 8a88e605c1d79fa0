"""Lists every table of the API database, and where its migrations are."""

from wharfinger.apidb.drain import drains
from wharfinger.apidb.schema import catalog_tables, tables
from wharfinger.apidb.servers import console_tokens, notifications, passwords, reservations, usage
from wharfinger.placement import tables as placement_tables

MIGRATIONS = "wharfinger.apidb.migrations"
METADATA = [
    part.metadata
    for part in (
        placement_tables,
        tables,
        catalog_tables,
        drains,
        usage,
        notifications,
        console_tokens,
        passwords,
        reservations,
    )
]
