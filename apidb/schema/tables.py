"""The tables of servers, operations, claims and hosts. Placement's tables share this database and its transactions."""

from typing import Any

import sqlalchemy as sa

from wharfinger.apidb.records.attachment import (
    Goal,
    ImageRequest,
    Phase,
    PortRequest,
    PortState,
    VolumeRequest,
    VolumeState,
)
from wharfinger.apidb.records.claim import Claim, FenceEvidence
from wharfinger.apidb.records.difference import Difference
from wharfinger.apidb.records.operation import HistoryEntry, Migration, MigrationStatus, Operation, Result, Signal
from wharfinger.apidb.records.server import Boot, Crashes, Fault, Planned, Server, ShownVolume, Size, VmState
from wharfinger.apidb.schema.attachment_rows import AttachmentRecords
from wharfinger.common.db.documents import WideRecords
from wharfinger.common.db.encryption import EncryptedJson, EncryptedText
from wharfinger.common.db.locks import lock_count
from wharfinger.common.db.rows import Reader
from wharfinger.common.db.schema import (
    ID,
    LONG_TEXT,
    NAME,
    ROW_NUMBER,
    TIME,
    Choice,
    Json,
    new_metadata,
    optional,
    required,
    table,
)
from wharfinger.common.model import Flavor, HardwareRecord, Image, Node, Offer, Power, Vif
from wharfinger.common.protocol.messages import Outcome, Purpose

metadata = new_metadata()

cells = table(
    "cells",
    metadata,
    required("name", NAME, primary_key=True),
    required("transport_url", EncryptedText),
    required("heard_at", TIME),
    # Cells with the same value are peers: their hosts can reach each other.
    optional("peer_group", NAME),
)

hosts = table(
    "hosts",
    metadata,
    required("number", ROW_NUMBER, primary_key=True),
    required("id", ID, unique=True),
    required("name", NAME, unique=True),
    required("cell", NAME, sa.ForeignKey("cells.name"), index=True),
    required("address", NAME),
    required("revision", sa.BigInteger),
    required("up", sa.Boolean, index=True),
    # When a conductor last learnt that it is down.
    optional("down_at", TIME),
    required("boot_id", NAME),
    # The last boot whose daemon announced a clean stop.
    optional("stopped_boot_id", NAME),
    optional("witness", sa.String(32)),
    # As the host first reported it.
    optional("installation_id", NAME),
    # The release that the host runs, and the version of each order that it supports.
    required("release", NAME, default=""),
    required("orders", Json(dict[str, int]), default={}),
    # Follows the host's aggregates. None is the default zone.
    optional("zone", NAME),
    # The host is quarantined: it has an inconsistency that no operator has resolved.
    required("in_doubt", sa.Boolean, default=False),
    # Why the host is impaired: what the host reported, or else how its description differs from its record.
    optional("problem", NAME),
    # An operator has deleted the host's service. The row is deleted once a conductor has dropped the host's claims.
    required("removed", sa.Boolean, default=False, index=True),
    # Spawns that have failed in a row, and when the last did.
    required("failed_builds", sa.Integer, default=0),
    required("build_failed_at", TIME, default=0),
    required("disabled", sa.Boolean, default=False),
    optional("disabled_reason", NAME),
    required("forced_down", sa.Boolean, default=False),
    # The confirmed fence that forced it down: see fences.py.
    optional("fence_id", ID, index=True),
    lock_count(),
    required("updated_at", TIME),
)

# A removed host can rejoin only with a new boot ID, so that a late message does not bring it back.
removed_hosts = table(
    "removed_hosts",
    metadata,
    required("id", ID, primary_key=True),
    required("boot_id", NAME),
)

# What a host reports about itself and an operator has not accepted: see differences.py.
host_differences = table(
    "host_differences",
    metadata,
    required("host_id", ID, sa.ForeignKey("hosts.id", ondelete="CASCADE"), primary_key=True),
    required("differences", Json(tuple[Difference, ...])),
    required("accepted", sa.Boolean),
    required("due", sa.Boolean),
)

# An index of the hosts' storage and connectors: see identifiers.py.
host_identifiers = table(
    "host_identifiers",
    metadata,
    required("host_id", ID, sa.ForeignKey("hosts.id", ondelete="CASCADE"), primary_key=True),
    required("digest", sa.String(32), primary_key=True, index=True),
    required("loopback", sa.Boolean),
)

# Inconsistencies between a host and this database, as after a restore: see inconsistencies.py.
doubts = table(
    "doubts",
    metadata,
    required("host_id", ID, sa.ForeignKey("hosts.id", ondelete="CASCADE"), primary_key=True),
    required("server_id", NAME, primary_key=True, index=True),
    required("kind", sa.String(32), primary_key=True),
    required("settled", sa.Boolean),
    required("holds_server", sa.Boolean, server_default=sa.true()),
)

# This table has a row from when an operator declares a restore until the operator ends it.
restores = table("restores", metadata, required("id", ID, primary_key=True), required("declared_at", TIME))

# This table has a row while an operator has paused automatic recovery.
recovery_pauses = table(
    "recovery_pauses",
    metadata,
    required("id", ID, primary_key=True),
    optional("user_id", NAME),
    optional("reason", NAME),
    required("paused_at", TIME),
)

# A node's ID is that of its resource provider.
nodes = table(
    "nodes",
    metadata,
    required("number", ROW_NUMBER, primary_key=True),
    required("id", ID, unique=True),
    required("host_id", ID, sa.ForeignKey("hosts.id"), index=True),
    required("name", NAME),
    required("present", sa.Boolean),
    # All of its inventory is reserved.
    required("unavailable", sa.Boolean, default=False),
    # A digest of the node as its host last listed it.
    required("digest", sa.String(32), default=""),
    # The resources that a guest holds if it takes the whole node.
    required("whole", Json(dict[str, int]), default={}),
    required("hypervisor_type", NAME),
    required("hypervisor_version", sa.Integer),
    required("architecture", NAME),
    required("cpu_info", Json(dict[str, Any])),
    optional("storage_id", ID),
    required("resizes_a_copy", sa.Boolean, default=False),
    required("binds_ports", sa.Boolean, server_default=sa.false()),
    required("connector", Json(dict[str, Any]), default={}),
    # The traits that say what the node's driver can do. Unlike the provider's traits, operators cannot change them.
    required("abilities", Json(tuple[str, ...]), default=()),
)

# Takeover requests: a node as listed by a host that does not own it. See node_takeover.py.
node_bids = table(
    "node_bids",
    metadata,
    required("node_id", ID, sa.ForeignKey("nodes.id", ondelete="CASCADE"), primary_key=True),
    required("host_id", ID, sa.ForeignKey("hosts.id", ondelete="CASCADE"), primary_key=True, index=True),
    required("node", Json(Node)),
)

server_groups = table(
    "server_groups",
    metadata,
    required("number", ROW_NUMBER, primary_key=True),
    required("id", ID, unique=True),
    # Incremented before the members are counted, so this row is the lock on the group's membership.
    required("revision", sa.BigInteger, default=0),
    required("project_id", NAME, index=True),
    required("user_id", NAME),
    required("name", NAME),
    required("policy", sa.String(32)),
    optional("max_per_host", sa.Integer),
)

servers = table(
    "servers",
    metadata,
    required("number", ROW_NUMBER, primary_key=True),
    required("id", ID, unique=True),
    # Incremented first by every writer, so this row is the lock on everything that belongs to the server.
    required("revision", sa.BigInteger, default=0),
    required("project_id", NAME),
    required("user_id", NAME),
    required("name", NAME),
    required("hostname", NAME),
    optional("guest_name", NAME),
    optional("description", NAME),
    required("reservation_id", NAME),
    required("launch_index", sa.Integer),
    required("flavor_id", NAME),
    required("flavor", Json(Flavor)),
    required("image_id", NAME),
    required("image", Json(Image)),
    optional("key_name", NAME),
    required("boot", Json(Boot)),
    required("metadata", Json(dict[str, str])),
    required("tags", Json(tuple[str, ...])),
    optional("access_ipv4", sa.String(45)),
    optional("access_ipv6", sa.String(45)),
    optional("pinned_zone", NAME),
    optional("group_id", ID, index=True),
    optional("locked_by", sa.String(32)),
    optional("locked_reason", NAME),
    required("charged_vcpus", sa.Integer),
    required("charged_memory_mb", sa.Integer),
    required("vm_state", Choice(VmState)),
    optional("task_state", sa.String(32)),
    required("power", Choice(Power)),
    optional("fault", Json(Fault)),
    required("vifs", Json(tuple[Vif, ...])),
    required("volumes", Json(tuple[ShownVolume, ...])),
    optional("claim_id", ID),
    optional("host", NAME, index=True),
    optional("node", NAME),
    optional("zone", NAME),
    optional("hardware", Json(HardwareRecord)),
    optional("planned", Json(Planned)),
    optional("crashes", Json(Crashes)),
    optional("announced", Json(tuple[VmState, str | None])),
    required("created_at", TIME),
    required("updated_at", TIME),
    optional("launched_at", TIME),
    optional("first_launched_at", TIME),
    required("sizes", Json(tuple[Size, ...])),
    optional("deleted_at", TIME),
    optional("waits_for", LONG_TEXT),
    optional("due_at", TIME),
    optional("timed_at", TIME, index=True),
    sa.Index(None, "project_id", "deleted_at", "number"),
    sa.Index(None, "deleted_at", "number"),
    sa.Index(None, "due_at", "project_id"),
)

# The servers whose guests' descriptions are missing or out of date: see conductor/rpc/guest_descriptions.py.
undescribed_guests = table("undescribed_guests", metadata, required("server_id", ID, primary_key=True))

operations = table(
    "operations",
    metadata,
    required("number", ROW_NUMBER, primary_key=True),
    required("id", ID, unique=True),
    required("server_id", ID, sa.ForeignKey("servers.id"), index=True),
    optional("active_for", ID, unique=True),
    required("kind", sa.String(32)),
    required("version", sa.Integer),
    required("state", EncryptedJson(dict[str, Any])),
    optional("wait", Json(dict[str, Any])),
    optional("signal", Choice(Signal)),
    optional("signal_action_id", ID),
    required("request_id", NAME),
    optional("user_id", NAME),
    optional("project_id", NAME),
    required("started_at", TIME),
    optional("finished_at", TIME, index=True),
    optional("result", Choice(Result)),
    optional("fault", Json(Fault)),
    required("history", Json(tuple[HistoryEntry, ...]), default=()),
    optional("host", NAME),
    sa.CheckConstraint("active_for IS NULL OR result IS NULL", name="ck_operations_active_until_result"),
)

migrations = table(
    "migrations",
    metadata,
    required("number", ROW_NUMBER, primary_key=True),
    required("id", ID, unique=True),
    required("server_id", ID, sa.ForeignKey("servers.id"), index=True),
    required("type", Choice(Purpose)),
    required("status", Choice(MigrationStatus)),
    optional("source_host", NAME),
    optional("source_node", NAME),
    optional("dest_host", NAME),
    optional("dest_node", NAME),
    optional("dest_address", NAME),
    required("old_flavor_id", NAME),
    required("new_flavor_id", NAME),
    optional("user_id", NAME),
    optional("project_id", NAME),
    required("created_at", TIME),
    required("updated_at", TIME),
)

claims = table(
    "claims",
    metadata,
    required("id", ID, primary_key=True),
    required("server_id", ID, sa.ForeignKey("servers.id")),
    required("operation_id", ID),
    required("node_id", ID, sa.ForeignKey("nodes.id"), index=True),
    required("host_id", ID),
    required("resources", Json(dict[str, dict[str, int]])),
    required("holder_id", ID),
    required("disks_id", ID),
    optional("copy_id", ID),
    required("created_at", TIME),
    required("devices", Json(tuple[str, ...])),
    optional("hardware", Json(HardwareRecord)),
    # The last order.
    required("epoch", sa.Integer),
    optional("action", EncryptedJson(dict[str, Any])),
    required("request_id", NAME),
    required("sends", sa.Integer),
    required("send_at", TIME),
    required("sent_to_boot", NAME),
    required("starting_epoch", sa.Integer),
    # The last report.
    required("reported_epoch", sa.Integer),
    required("serial", sa.Integer),
    optional("outcome", Choice(Outcome)),
    required("error", LONG_TEXT),
    required("power", Choice(Power)),
    required("lost_power", sa.Boolean),
    required("offer", EncryptedJson(Offer)),
    # The release.
    required("releasing", sa.Boolean),
    optional("releasing_since", TIME),
    # The fence.
    optional("fence_host_id", ID),
    optional("fence_boot_id", NAME),
    optional("fence_evidence", Choice(FenceEvidence)),
    optional("fenced_at", TIME),
    sa.Index(None, "host_id", "serial"),
    # Only a resize in place gives a server two claims on one node.
    sa.UniqueConstraint("server_id", "node_id", "operation_id"),
    # `Claim` has the same rules.
    sa.CheckConstraint("reported_epoch BETWEEN 0 AND epoch", name="ck_claims_report_follows_order"),
    sa.CheckConstraint("action IS NULL OR reported_epoch < epoch", name="ck_claims_pending_order_unanswered"),
    sa.CheckConstraint(
        "starting_epoch = 0 OR starting_epoch BETWEEN reported_epoch + 1 AND epoch + 1",
        name="ck_claims_start_unreported",
    ),
    sa.CheckConstraint(
        "(outcome IS NULL AND error = '') OR (outcome IS NOT NULL AND outcome <> 'gone' AND reported_epoch > 0)",
        name="ck_claims_answer_reported",
    ),
    sa.CheckConstraint("releasing = (releasing_since IS NOT NULL)", name="ck_claims_release_whole"),
    sa.CheckConstraint(
        "(fence_host_id IS NULL) + (fence_boot_id IS NULL) + (fence_evidence IS NULL) + (fenced_at IS NULL) IN (0, 4)",
        name="ck_claims_fence_whole",
    ),
    sa.CheckConstraint("fence_host_id = host_id", name="ck_claims_fence_on_own_host"),
)

_ATTACHMENT_RULES = {
    "kind": "kind IN ('port', 'volume', 'image') AND INSTR(request, kind) = 10",
    "device_columns": "(kind = 'image') = (preexisting IS NULL) AND (kind = 'image') = (phase IS NULL)"
    " AND (kind = 'image') = (hosts IS NULL) AND (kind <> 'image' OR queued_change IS NULL)",
    "port_columns": "(kind = 'port') = (plug_confirmed IS NOT NULL)"
    " AND (kind = 'port') = (may_have_standby IS NOT NULL) AND (kind = 'port' OR port IS NULL)",
    "volume_columns": "(kind = 'volume') = (delete_on_release IS NOT NULL) AND (kind = 'volume' OR volume IS NULL)",
    "image_columns": "kind = 'image' OR image IS NULL",
    "lease_while_running": "(status IN ('running', 'outdated')) = (leased_until IS NOT NULL)",
    "fault_while_failed": "(status = 'failed') = (fault IS NOT NULL)",
    "preexisting_has_id": "NOT preexisting OR resource_id IS NOT NULL",
    "released_after_detach": "goal <> 'released' OR (phase = 'detaching' AND hosts = '[]')",
    "deleted_after_detach": "NOT delete_on_release OR phase = 'detaching'",
    "no_change_after_detach": "phase <> 'detaching' OR queued_change IS NULL",
}

# A column is NULL in the rows of a kind that lacks the field. A rule whose value is NULL is satisfied.
attachments = table(
    "attachments",
    metadata,
    required("id", ID, primary_key=True),
    required("server_id", ID, sa.ForeignKey("servers.id")),
    required("position", sa.Integer),
    required("kind", sa.String(32)),
    # The text begins with `{"type":"KIND"`.
    required("request", Json(PortRequest | VolumeRequest | ImageRequest)),
    optional("resource_id", NAME),
    # The server's ID if the resource is a multiattach volume, and otherwise empty.
    required("shared_by", ID, server_default=""),
    required("goal", Choice(Goal)),
    required("status", sa.String(32)),
    optional("leased_until", TIME),
    optional("fault", Json(Fault)),
    required("attempts", sa.Integer),
    required("retry_at", TIME),
    optional("recheck_at", TIME),
    optional("preexisting", sa.Boolean),
    optional("phase", Choice(Phase)),
    optional("queued_change", Json(Planned)),
    optional("hosts", Json(tuple[str, ...])),
    optional("port", Json(PortState)),
    optional("plug_confirmed", sa.Boolean),
    optional("may_have_standby", sa.Boolean),
    optional("volume", Json(VolumeState)),
    optional("delete_on_release", sa.Boolean),
    optional("image", Json(Image)),
    sa.UniqueConstraint("server_id", "position"),
    # Two servers that race for one port or volume cannot both have it, unless it is a multiattach volume.
    sa.UniqueConstraint("resource_id", "shared_by"),
    *(sa.CheckConstraint(rule, name=f"ck_attachments_{name}") for name, rule in _ATTACHMENT_RULES.items()),
)

volume_exports = table(
    "volume_exports",
    metadata,
    required("number", ROW_NUMBER, primary_key=True),
    required("attachment_id", ID, sa.ForeignKey("attachments.id", ondelete="CASCADE"), index=True),
    required("volume_id", NAME),
    required("host", NAME),
    required("cinder_attachment_id", NAME),
    required("connection", EncryptedJson(dict[str, Any])),
    sa.UniqueConstraint("attachment_id", "host"),
)

# These are for reading. apidb/servers/store.py writes the first three, and the conductor's `commit` writes claims.
SERVERS: Reader[Server] = WideRecords(servers, Server)
OPERATIONS: Reader[Operation] = WideRecords(operations, Operation)
MIGRATIONS = Reader(migrations, Migration)
CLAIMS: Reader[Claim] = WideRecords(claims, Claim)
ATTACHMENTS = AttachmentRecords(attachments, volume_exports)
