"""What each daemon may do in the API database. The install guide, `wharfinger up` and devstack all follow this."""

ALL_TABLES = "*"
ROWS = "SELECT, INSERT, UPDATE, DELETE"
_SCHEMA_VERSION = {"alembic_version": "SELECT", "schema_compatibility": "SELECT"}
_PROVIDERS = "resource_providers", "provider_stripes", "custom_resource_classes", "custom_traits", "allocations"
_HOSTS_AND_USE = "cells", "hosts", "nodes", "aggregates", "aggregate_hosts", "server_groups", "claims", "operations"

# The privileges of each daemon, by table.
GRANTS = {
    # `wharfinger db sync` uses the conductor's account.
    "conductor": {ALL_TABLES: "ALL"},
    "api": {ALL_TABLES: ROWS},
    "placement": {
        **_SCHEMA_VERSION,
        **dict.fromkeys((*_PROVIDERS, "consumers"), ROWS),
        "servers": "SELECT (id, name, deleted_at)",
    },
    "scheduler": {
        **_SCHEMA_VERSION,
        **dict.fromkeys((*_PROVIDERS, *_HOSTS_AND_USE), "SELECT"),
        "servers": "SELECT (id, group_id, vm_state, task_state, image)",
    },
    # Guests and the internet reach these two without a login.
    "metadata": {**_SCHEMA_VERSION, "servers": "SELECT", "passwords": "SELECT, INSERT"},
    "console": {**_SCHEMA_VERSION, "servers": "SELECT (id, claim_id, vm_state)", "console_tokens": "SELECT"},
    # Hosts reach this one.
    "images": {**_SCHEMA_VERSION, "enrolments": "SELECT (host_id, public_key)"},
}


def statements(daemon: str, database: str, account: str) -> list[str]:
    """The statements name tables, so they must be run after `wharfinger db sync`."""
    return [f"GRANT {privileges} ON {database}.{table} TO {account}" for table, privileges in GRANTS[daemon].items()]
