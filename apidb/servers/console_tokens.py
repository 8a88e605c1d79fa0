"""Console tokens, stored only as hashes. A token is valid only while its server keeps the same current claim."""

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.tables import servers
from wharfinger.common.consoles import Console, GatewayAddress, hash_of
from wharfinger.common.db.rows import Records
from wharfinger.common.db.schema import ID, TIME, Choice, Json, new_metadata, required, table

PURGE_BATCH = 100

metadata = new_metadata()

console_tokens = table(
    "console_tokens",
    metadata,
    # The token's hash.
    required("id", sa.String(64), primary_key=True),
    required("server_id", ID),
    required("claim_id", ID),
    required("console", Choice(Console)),
    required("gate", Json(GatewayAddress)),
    required("expires_at", TIME, index=True),
    required("ends_sessions", sa.Boolean),
)


class Grant(msgspec.Struct, kw_only=True):
    """The console access that one token gives."""

    id: str
    server_id: str
    claim_id: str
    console: Console
    gate: GatewayAddress
    expires_at: float
    # Whether open sessions are closed when the token expires.
    ends_sessions: bool


GRANTS = Records(console_tokens, Grant)


def add_grant(connection: sa.Connection, grant: Grant, now: float) -> None:
    """Also deletes some expired tokens, so that no periodic task is needed."""
    expired = sa.select(console_tokens.c.id).where(console_tokens.c.expires_at <= now).limit(PURGE_BATCH)
    if ids := connection.scalars(expired).all():
        connection.execute(console_tokens.delete().where(console_tokens.c.id.in_(ids)))
    connection.execute(console_tokens.insert().values(msgspec.structs.asdict(grant)))


def find_grant(connection: sa.Connection, token: str, now: float) -> Grant | None:
    """Returns None unless the token is valid."""
    found = GRANTS.having(connection, "id", [hash_of(token)])
    return next(
        (grant for grant in found if now < grant.expires_at and is_server_on_same_claim(connection, grant)), None
    )


def is_server_on_same_claim(connection: sa.Connection, grant: Grant) -> bool:
    """Whether the server has neither moved nor been deleted."""
    query = sa.select(servers.c.id).where(
        servers.c.id == grant.server_id,
        servers.c.claim_id == grant.claim_id,
        servers.c.vm_state.not_in([VmState.SOFT_DELETED, VmState.DELETED]),
    )
    return connection.scalar(query) is not None
