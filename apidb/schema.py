"""The whole API database."""

from wharfinger.apidb import catalog_tables, consoles, drains, notifications, passwords, reservations, tables, usage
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
        consoles,
        passwords,
        reservations,
    )
]
