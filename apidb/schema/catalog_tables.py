"""The tables of flavors, keypairs, aggregates and quotas."""

import sqlalchemy as sa

from wharfinger.apidb.schema.tables import cells, hosts
from wharfinger.common.db.schema import (
    ID,
    LONG_TEXT,
    NAME,
    ROW_NUMBER,
    TIME,
    Json,
    new_metadata,
    optional,
    required,
    table,
)

metadata = new_metadata()

flavors = table(
    "flavors",
    metadata,
    required("number", ROW_NUMBER, primary_key=True),
    required("id", NAME, unique=True),
    required("name", NAME, unique=True),
    required("vcpus", sa.Integer),
    required("memory_mb", sa.Integer),
    required("root_gb", sa.Integer),
    required("ephemeral_gb", sa.Integer),
    required("swap_mb", sa.Integer),
    required("rxtx_factor", sa.Double),
    required("is_public", sa.Boolean),
    optional("description", LONG_TEXT),
    required("extra_specs", Json(dict[str, str])),
    required("created_at", TIME),
    optional("updated_at", TIME),
)

# The projects that may use a private flavor.
flavor_projects = table(
    "flavor_projects",
    metadata,
    required("flavor_id", NAME, sa.ForeignKey("flavors.id", ondelete="CASCADE"), primary_key=True),
    required("project_id", NAME, primary_key=True),
)

keypairs = table(
    "keypairs",
    metadata,
    required("id", ROW_NUMBER, primary_key=True),
    required("user_id", NAME),
    required("name", NAME),
    required("type", sa.String(8)),
    required("public_key", LONG_TEXT),
    required("fingerprint", NAME),
    required("created_at", TIME),
    sa.UniqueConstraint("user_id", "name"),
)

aggregates = table(
    "aggregates",
    metadata,
    required("id", ROW_NUMBER, primary_key=True),
    # Also the aggregate of its hosts' providers in Placement.
    required("uuid", ID, unique=True),
    required("name", NAME, unique=True),
    required("metadata", Json(dict[str, str])),
    required("created_at", TIME),
    optional("updated_at", TIME),
)

aggregate_hosts = table(
    "aggregate_hosts",
    metadata,
    required("aggregate_uuid", ID, sa.ForeignKey("aggregates.uuid"), primary_key=True),
    required("host_id", ID, sa.ForeignKey(hosts.c.id, ondelete="CASCADE"), primary_key=True, index=True),
)

# What an operator has declared for a host. It is keyed by name, so it survives a reinstallation: see enrolments.py.
enrolments = table(
    "enrolments",
    metadata,
    required("name", NAME, primary_key=True),
    required("cell", NAME, sa.ForeignKey(cells.c.name, ondelete="CASCADE"), index=True),
    required("aggregate_uuids", Json(tuple[str, ...])),
    optional("peer_group", NAME),
    optional("host_id", ID, unique=True),
    optional("public_key", NAME),
    optional("earlier_boot_id", NAME),
)

quotas = table(
    "quotas",
    metadata,
    required("project_id", NAME, primary_key=True),
    # Empty for a limit on the whole project.
    required("user_id", NAME, primary_key=True),
    required("resource", sa.String(32), primary_key=True),
    required("hard_limit", sa.Integer),
)

quota_classes = table(
    "quota_classes",
    metadata,
    required("name", NAME, primary_key=True),
    required("resource", sa.String(32), primary_key=True),
    required("hard_limit", sa.Integer),
)

# Locks on things that have no row of their own, such as a project: see named_locks.py.
guards = table(
    "guards",
    metadata,
    required("kind", sa.String(32), primary_key=True),
    required("name", NAME, primary_key=True),
    required("revision", sa.BigInteger),
)
