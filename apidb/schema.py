"""The whole API database."""

from wharfinger.apidb import catalog_tables, drains, tables, usage
from wharfinger.placement import tables as placement_tables

MIGRATIONS = "wharfinger.apidb.migrations"
METADATA = [placement_tables.metadata, tables.metadata, catalog_tables.metadata, drains.metadata, usage.metadata]
