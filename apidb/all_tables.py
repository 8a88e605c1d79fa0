"""Lists every table of the API database, and where its migrations are."""

from wharfinger.apidb.drain import drains
from wharfinger.apidb.hosts import control_services, fences
from wharfinger.apidb.notifications import outbox, usage_audit
from wharfinger.apidb.schema import catalog_tables, tables
from wharfinger.apidb.servers import console_tokens, passwords, reservations, usage
from wharfinger.placement import tables as placement_tables

MIGRATIONS = "wharfinger.apidb.migrations"
METADATA = [
    part.metadata
    for part in (
        placement_tables,
        tables,
        catalog_tables,
        control_services,
        drains,
        fences,
        usage,
        outbox,
        usage_audit,
        console_tokens,
        passwords,
        reservations,
    )
]
