"""The tables of a cell's database. They hold only what hosts have reported, so the hosts can fill them again."""

import msgspec
import sqlalchemy as sa

from wharfinger.common.db.rows import Records
from wharfinger.common.db.schema import ID, TIME, Json, new_metadata, optional, required, table
from wharfinger.common.model import HostDescription
from wharfinger.common.protocol.messages import Report

MIGRATIONS = "wharfinger.cell.migrations"
metadata = new_metadata()


class Host(msgspec.Struct, kw_only=True):
    id: str
    revision: int
    up: bool
    seen_at: float
    description: HostDescription | None = None
    description_digest: int | None = None


class Guest(msgspec.Struct, kw_only=True):
    # The host's ID and the claim's ID, so that a host cannot report on another host's guest.
    id: str
    host_id: str
    # A checksum of the report's claim and serial. A host's digest is the sum of these.
    mark: int
    report: Report


hosts = table(
    "hosts",
    metadata,
    required("id", ID, primary_key=True),
    required("revision", sa.BigInteger),
    required("up", sa.Boolean),
    required("seen_at", TIME),
    optional("description", Json(HostDescription)),
    optional("description_digest", sa.BigInteger),
    sa.Index(None, "up", "seen_at"),
)

guests = table(
    "guests",
    metadata,
    required("id", sa.String(73), primary_key=True),
    required("host_id", ID),
    required("mark", sa.BigInteger),
    required("report", Json(Report)),
    sa.Index(None, "host_id", "mark"),
)

HOSTS = Records(hosts, Host)
GUESTS = Records(guests, Guest)
