"""What each daemon may do in the API database. The install guide, `wharfinger up` and devstack all follow this."""

ALL_TABLES = "*"
ROWS = "SELECT, INSERT, UPDATE, DELETE"
_SCHEMA_VERSION = {"alembic_version": "SELECT", "schema_compatibility": "SELECT"}

# The privileges of each daemon, by table.
GRANTS = {
    # `wharfinger db sync` uses its account.
    "conductor": {ALL_TABLES: "ALL"},
    "api": {ALL_TABLES: ROWS},
    "placement": {ALL_TABLES: ROWS},
    "scheduler": {ALL_TABLES: "SELECT"},
    # Guests and the internet reach these two without a login.
    "metadata": {**_SCHEMA_VERSION, "servers": "SELECT", "passwords": "SELECT, INSERT"},
    "console": {**_SCHEMA_VERSION, "servers": "SELECT (id, claim_id, vm_state)", "console_tokens": "SELECT"},
}


def statements(daemon: str, database: str, account: str) -> list[str]:
    """They name tables, so they are run after `wharfinger db sync`."""
    return [f"GRANT {privileges} ON {database}.{table} TO {account}" for table, privileges in GRANTS[daemon].items()]
