"""Placement's tables. They live in the API database.

A provider is one row, with its inventories, usage, traits and aggregates, since it is always locked, read and indexed
whole. Searches go through the in-memory index, not through joins.
"""

import sqlalchemy as sa

from wharfinger.common.db.documents import WideRecords
from wharfinger.common.db.schema import ID, NAME, ROW_NUMBER, TIME, Json, new_metadata, optional, required, table
from wharfinger.common.model import Inventory
from wharfinger.placement.model import Allocations, Provider, Published

metadata = new_metadata()

# The locks on providers, and the clocks of their change feed: see feed.py.
stripes = table(
    "provider_stripes",
    metadata,
    required("id", sa.Integer, primary_key=True, autoincrement=False),
    required("tick", sa.BigInteger),
    required("ticked_at", TIME),
    # The tick at which a provider of this stripe was last deleted.
    required("removal_tick", sa.BigInteger),
)

providers = table(
    "resource_providers",
    metadata,
    required("number", ROW_NUMBER, primary_key=True),
    required("id", ID, unique=True),
    required("name", NAME, unique=True),
    optional("parent_id", ID, sa.ForeignKey("resource_providers.id"), index=True),
    required("root_id", ID, index=True),
    required("generation", sa.BigInteger),
    required("inventories", Json(dict[str, Inventory])),
    required("used", Json(dict[str, int])),
    required("traits", Json(tuple[str, ...])),
    required("aggregates", Json(tuple[str, ...])),
    optional("published", Json(Published)),
    required("stripe", sa.Integer),
    required("tick", sa.BigInteger),
    # The tick of the last change to anything but its use, or to its node or host.
    required("altered_tick", sa.BigInteger, default=0),
    required("updated_at", TIME),
    sa.Index(None, "stripe", "tick"),
)


def _custom_names(name: str) -> sa.Table:
    """Standard names have no rows: they come from os-traits and os-resource-classes."""
    return table(
        name,
        metadata,
        required("number", ROW_NUMBER, primary_key=True),
        required("name", NAME, unique=True),
        # Raised by whoever gives the name to a provider, so that this cannot race the name's deletion.
        required("uses", sa.BigInteger, default=0),
    )


resource_classes = _custom_names("custom_resource_classes")
traits = _custom_names("custom_traits")

# A consumer exists while it holds something.
consumers = table(
    "consumers",
    metadata,
    required("id", ID, primary_key=True),
    required("project_id", NAME),
    required("user_id", NAME),
    optional("type", NAME),
    required("generation", sa.BigInteger),
    sa.Index(None, "project_id", "user_id"),
)

allocations = table(
    "allocations",
    metadata,
    required("consumer_id", ID, sa.ForeignKey("consumers.id"), primary_key=True),
    required("provider_id", ID, sa.ForeignKey("resource_providers.id"), primary_key=True, index=True),
    required("resource_class", NAME, primary_key=True),
    required("used", sa.BigInteger),
    # The part of `used` that the conductor's claims hold.
    required("claimed", sa.BigInteger),
    sa.CheckConstraint("used > 0 AND claimed BETWEEN 0 AND used", name="ck_allocations_claimed_within_used"),
)

PROVIDERS = WideRecords(providers, Provider)


def allocations_of_all(connection: sa.Connection) -> dict[str, Allocations]:
    """What each consumer holds."""
    held: dict[str, Allocations] = {}
    for consumer_id, provider_id, resource_class, used, _ in connection.execute(allocations.select()):
        held.setdefault(consumer_id, {}).setdefault(provider_id, {})[resource_class] = used
    return held
