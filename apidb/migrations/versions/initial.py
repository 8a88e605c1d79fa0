"""The initial schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "api_0001"
down_revision = None

LONG_TEXT = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql")
OPTIONS: dict[str, Any] = {"mysql_charset": "utf8mb4", "mysql_collate": "utf8mb4_bin", "mysql_engine": "InnoDB"}


def upgrade() -> None:
    op.create_table(
        "consumers",
        sa.Column("id", sa.String(length=36), nullable=False),
        sa.Column("project_id", sa.String(length=255), nullable=False),
        sa.Column("user_id", sa.String(length=255), nullable=False),
        sa.Column("type", sa.String(length=255), nullable=True),
        sa.Column("generation", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        **OPTIONS,
    )
    op.create_index(op.f("ix_consumers_project_id_user_id"), "consumers", ["project_id", "user_id"], unique=False)
    op.create_table(
        "custom_resource_classes",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("uses", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("name", name=op.f("uq_custom_resource_classes_name")),
        **OPTIONS,
    )
    op.create_table(
        "custom_traits",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("uses", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("name", name=op.f("uq_custom_traits_name")),
        **OPTIONS,
    )
    op.create_table(
        "provider_stripes",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("tick", sa.BigInteger(), nullable=False),
        sa.Column("ticked_at", sa.Double(), nullable=False),
        sa.Column("removal_tick", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        **OPTIONS,
    )
    op.create_table(
        "resource_providers",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.String(length=36), nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("parent_id", sa.String(length=36), nullable=True),
        sa.Column("root_id", sa.String(length=36), nullable=False),
        sa.Column("generation", sa.BigInteger(), nullable=False),
        sa.Column("inventories", LONG_TEXT, nullable=False),
        sa.Column("used", LONG_TEXT, nullable=False),
        sa.Column("traits", LONG_TEXT, nullable=False),
        sa.Column("aggregates", LONG_TEXT, nullable=False),
        sa.Column("published", LONG_TEXT, nullable=True),
        sa.Column("stripe", sa.Integer(), nullable=False),
        sa.Column("tick", sa.BigInteger(), nullable=False),
        sa.Column("altered_tick", sa.BigInteger(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["parent_id"], ["resource_providers.id"], name=op.f("fk_resource_providers_parent_id")),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id", name=op.f("uq_resource_providers_id")),
        sa.UniqueConstraint("name", name=op.f("uq_resource_providers_name")),
        **OPTIONS,
    )
    op.create_index(op.f("ix_resource_providers_parent_id"), "resource_providers", ["parent_id"], unique=False)
    op.create_index(op.f("ix_resource_providers_root_id"), "resource_providers", ["root_id"], unique=False)
    op.create_index(op.f("ix_resource_providers_stripe_tick"), "resource_providers", ["stripe", "tick"], unique=False)
    op.create_table(
        "allocations",
        sa.Column("consumer_id", sa.String(length=36), nullable=False),
        sa.Column("provider_id", sa.String(length=36), nullable=False),
        sa.Column("resource_class", sa.String(length=255), nullable=False),
        sa.Column("used", sa.BigInteger(), nullable=False),
        sa.Column("claimed", sa.BigInteger(), nullable=False),
        sa.CheckConstraint("used > 0 AND claimed BETWEEN 0 AND used", name="ck_allocations_claimed_within_used"),
        sa.ForeignKeyConstraint(["consumer_id"], ["consumers.id"], name=op.f("fk_allocations_consumer_id")),
        sa.ForeignKeyConstraint(["provider_id"], ["resource_providers.id"], name=op.f("fk_allocations_provider_id")),
        sa.PrimaryKeyConstraint("consumer_id", "provider_id", "resource_class"),
        **OPTIONS,
    )
    op.create_index(op.f("ix_allocations_provider_id"), "allocations", ["provider_id"], unique=False)
    op.create_table(
        "cells",
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("transport_url", sa.Text(), nullable=False),
        sa.Column("heard_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
        **OPTIONS,
    )
    op.create_table(
        "removed_hosts",
        sa.Column("id", sa.String(length=36), nullable=False),
        sa.Column("boot_id", sa.String(length=255), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        **OPTIONS,
    )
    op.create_table(
        "server_groups",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.String(length=36), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("project_id", sa.String(length=255), nullable=False),
        sa.Column("user_id", sa.String(length=255), nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("policy", sa.String(length=32), nullable=False),
        sa.Column("max_per_host", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id", name=op.f("uq_server_groups_id")),
        **OPTIONS,
    )
    op.create_index(op.f("ix_server_groups_project_id"), "server_groups", ["project_id"], unique=False)
    op.create_table(
        "servers",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.String(length=36), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("project_id", sa.String(length=255), nullable=False),
        sa.Column("user_id", sa.String(length=255), nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("hostname", sa.String(length=255), nullable=False),
        sa.Column("description", sa.String(length=255), nullable=True),
        sa.Column("reservation_id", sa.String(length=255), nullable=False),
        sa.Column("launch_index", sa.Integer(), nullable=False),
        sa.Column("flavor_id", sa.String(length=255), nullable=False),
        sa.Column("flavor", LONG_TEXT, nullable=False),
        sa.Column("image_id", sa.String(length=255), nullable=False),
        sa.Column("image", LONG_TEXT, nullable=False),
        sa.Column("key_name", sa.String(length=255), nullable=True),
        sa.Column("boot", LONG_TEXT, nullable=False),
        sa.Column("metadata", LONG_TEXT, nullable=False),
        sa.Column("tags", LONG_TEXT, nullable=False),
        sa.Column("access_ipv4", sa.String(length=45), nullable=True),
        sa.Column("access_ipv6", sa.String(length=45), nullable=True),
        sa.Column("pinned_zone", sa.String(length=255), nullable=True),
        sa.Column("group_id", sa.String(length=36), nullable=True),
        sa.Column("locked_by", sa.String(length=32), nullable=True),
        sa.Column("locked_reason", sa.String(length=255), nullable=True),
        sa.Column("charged_vcpus", sa.Integer(), nullable=False),
        sa.Column("charged_memory_mb", sa.Integer(), nullable=False),
        sa.Column("vm_state", sa.String(length=32), nullable=False),
        sa.Column("task_state", sa.String(length=32), nullable=True),
        sa.Column("power", sa.String(length=32), nullable=False),
        sa.Column("fault", LONG_TEXT, nullable=True),
        sa.Column("vifs", LONG_TEXT, nullable=False),
        sa.Column("volumes", LONG_TEXT, nullable=False),
        sa.Column("claim_id", sa.String(length=36), nullable=True),
        sa.Column("host", sa.String(length=255), nullable=True),
        sa.Column("node", sa.String(length=255), nullable=True),
        sa.Column("zone", sa.String(length=255), nullable=True),
        sa.Column("planned", LONG_TEXT, nullable=True),
        sa.Column("announced", LONG_TEXT, nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("launched_at", sa.Double(), nullable=True),
        sa.Column("first_launched_at", sa.Double(), nullable=True),
        sa.Column("sizes", LONG_TEXT, nullable=False),
        sa.Column("deleted_at", sa.Double(), nullable=True),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id", name=op.f("uq_servers_id")),
        **OPTIONS,
    )
    op.create_index(op.f("ix_servers_deleted_at_number"), "servers", ["deleted_at", "number"], unique=False)
    op.create_index(op.f("ix_servers_due_at_project_id"), "servers", ["due_at", "project_id"], unique=False)
    op.create_index(op.f("ix_servers_group_id"), "servers", ["group_id"], unique=False)
    op.create_index(op.f("ix_servers_host"), "servers", ["host"], unique=False)
    op.create_index(
        op.f("ix_servers_project_id_deleted_at_number"), "servers", ["project_id", "deleted_at", "number"], unique=False
    )
    op.create_table(
        "attachments",
        sa.Column("id", sa.String(length=36), nullable=False),
        sa.Column("server_id", sa.String(length=36), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("request", LONG_TEXT, nullable=False),
        sa.Column("brought", sa.Boolean(), nullable=False),
        sa.Column("resource_id", sa.String(length=255), nullable=True),
        sa.Column("phase", sa.String(length=32), nullable=False),
        sa.Column("asked", LONG_TEXT, nullable=True),
        sa.Column("discard", sa.Boolean(), nullable=False),
        sa.Column("vif", LONG_TEXT, nullable=True),
        sa.Column("standby_vif", LONG_TEXT, nullable=True),
        sa.Column("down", sa.Boolean(), nullable=False),
        sa.Column("volume", LONG_TEXT, nullable=True),
        sa.Column("image", LONG_TEXT, nullable=True),
        sa.Column("goal", sa.String(length=32), nullable=False),
        sa.Column("hosts", LONG_TEXT, nullable=False),
        sa.Column("had_standby", sa.Boolean(), nullable=False),
        sa.Column("reached", sa.Boolean(), nullable=False),
        sa.Column("stale", sa.Boolean(), nullable=False),
        sa.Column("fault", LONG_TEXT, nullable=True),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("leased_until", sa.Double(), nullable=True),
        sa.Column("retry_at", sa.Double(), nullable=False),
        sa.Column("recheck_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["server_id"], ["servers.id"], name=op.f("fk_attachments_server_id")),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("resource_id", name=op.f("uq_attachments_resource_id")),
        sa.UniqueConstraint("server_id", "position", name=op.f("uq_attachments_server_id_position")),
        **OPTIONS,
    )
    op.create_table(
        "hosts",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.String(length=36), nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("cell", sa.String(length=255), nullable=False),
        sa.Column("address", sa.String(length=255), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("up", sa.Boolean(), nullable=False),
        sa.Column("boot_id", sa.String(length=255), nullable=False),
        sa.Column("release", sa.String(length=255), nullable=False),
        sa.Column("orders", LONG_TEXT, nullable=False),
        sa.Column("zone", sa.String(length=255), nullable=True),
        sa.Column("in_doubt", sa.Boolean(), nullable=False),
        sa.Column("removed", sa.Boolean(), nullable=False),
        sa.Column("failed_builds", sa.Integer(), nullable=False),
        sa.Column("build_failed_at", sa.Double(), nullable=False),
        sa.Column("disabled", sa.Boolean(), nullable=False),
        sa.Column("disabled_reason", sa.String(length=255), nullable=True),
        sa.Column("forced_down", sa.Boolean(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["cell"], ["cells.name"], name=op.f("fk_hosts_cell")),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id", name=op.f("uq_hosts_id")),
        sa.UniqueConstraint("name", name=op.f("uq_hosts_name")),
        **OPTIONS,
    )
    op.create_index(op.f("ix_hosts_cell"), "hosts", ["cell"], unique=False)
    op.create_index(op.f("ix_hosts_removed"), "hosts", ["removed"], unique=False)
    op.create_table(
        "migrations",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.String(length=36), nullable=False),
        sa.Column("server_id", sa.String(length=36), nullable=False),
        sa.Column("type", sa.String(length=32), nullable=False),
        sa.Column("status", sa.String(length=32), nullable=False),
        sa.Column("source_host", sa.String(length=255), nullable=True),
        sa.Column("source_node", sa.String(length=255), nullable=True),
        sa.Column("dest_host", sa.String(length=255), nullable=True),
        sa.Column("dest_node", sa.String(length=255), nullable=True),
        sa.Column("dest_address", sa.String(length=255), nullable=True),
        sa.Column("old_flavor_id", sa.String(length=255), nullable=False),
        sa.Column("new_flavor_id", sa.String(length=255), nullable=False),
        sa.Column("user_id", sa.String(length=255), nullable=True),
        sa.Column("project_id", sa.String(length=255), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["server_id"], ["servers.id"], name=op.f("fk_migrations_server_id")),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id", name=op.f("uq_migrations_id")),
        **OPTIONS,
    )
    op.create_index(op.f("ix_migrations_server_id"), "migrations", ["server_id"], unique=False)
    op.create_table(
        "operations",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.String(length=36), nullable=False),
        sa.Column("server_id", sa.String(length=36), nullable=False),
        sa.Column("active_for", sa.String(length=36), nullable=True),
        sa.Column("kind", sa.String(length=32), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("state", LONG_TEXT, nullable=False),
        sa.Column("wait", LONG_TEXT, nullable=True),
        sa.Column("signal", sa.String(length=32), nullable=True),
        sa.Column("signal_action_id", sa.String(length=36), nullable=True),
        sa.Column("request_id", sa.String(length=255), nullable=False),
        sa.Column("user_id", sa.String(length=255), nullable=True),
        sa.Column("project_id", sa.String(length=255), nullable=True),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.Column("result", sa.String(length=32), nullable=True),
        sa.Column("fault", LONG_TEXT, nullable=True),
        sa.Column("history", LONG_TEXT, nullable=False),
        sa.CheckConstraint("active_for IS NULL OR result IS NULL", name="ck_operations_active_until_result"),
        sa.ForeignKeyConstraint(["server_id"], ["servers.id"], name=op.f("fk_operations_server_id")),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("active_for", name=op.f("uq_operations_active_for")),
        sa.UniqueConstraint("id", name=op.f("uq_operations_id")),
        **OPTIONS,
    )
    op.create_index(op.f("ix_operations_finished_at"), "operations", ["finished_at"], unique=False)
    op.create_index(op.f("ix_operations_server_id"), "operations", ["server_id"], unique=False)
    op.create_table(
        "doubts",
        sa.Column("host_id", sa.String(length=36), nullable=False),
        sa.Column("server_id", sa.String(length=255), nullable=False),
        sa.Column("kind", sa.String(length=32), nullable=False),
        sa.Column("settled", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["host_id"], ["hosts.id"], name=op.f("fk_doubts_host_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("host_id", "server_id", "kind"),
        **OPTIONS,
    )
    op.create_index(op.f("ix_doubts_server_id"), "doubts", ["server_id"], unique=False)
    op.create_table(
        "nodes",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.String(length=36), nullable=False),
        sa.Column("host_id", sa.String(length=36), nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("present", sa.Boolean(), nullable=False),
        sa.Column("unavailable", sa.Boolean(), nullable=False),
        sa.Column("digest", sa.String(length=32), nullable=False),
        sa.Column("whole", LONG_TEXT, nullable=False),
        sa.Column("hypervisor_type", sa.String(length=255), nullable=False),
        sa.Column("hypervisor_version", sa.Integer(), nullable=False),
        sa.Column("architecture", sa.String(length=255), nullable=False),
        sa.Column("cpu_info", LONG_TEXT, nullable=False),
        sa.Column("storage_id", sa.String(length=36), nullable=True),
        sa.Column("resizes_a_copy", sa.Boolean(), nullable=False),
        sa.Column("connector", LONG_TEXT, nullable=False),
        sa.Column("abilities", LONG_TEXT, nullable=False),
        sa.ForeignKeyConstraint(["host_id"], ["hosts.id"], name=op.f("fk_nodes_host_id")),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id", name=op.f("uq_nodes_id")),
        **OPTIONS,
    )
    op.create_index(op.f("ix_nodes_host_id"), "nodes", ["host_id"], unique=False)
    op.create_table(
        "claims",
        sa.Column("id", sa.String(length=36), nullable=False),
        sa.Column("server_id", sa.String(length=36), nullable=False),
        sa.Column("operation_id", sa.String(length=36), nullable=False),
        sa.Column("node_id", sa.String(length=36), nullable=False),
        sa.Column("host_id", sa.String(length=36), nullable=False),
        sa.Column("resources", LONG_TEXT, nullable=False),
        sa.Column("holder_id", sa.String(length=36), nullable=False),
        sa.Column("disks_id", sa.String(length=36), nullable=False),
        sa.Column("copy_id", sa.String(length=36), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("releasing", sa.Boolean(), nullable=False),
        sa.Column("devices", LONG_TEXT, nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("action", LONG_TEXT, nullable=True),
        sa.Column("request_id", sa.String(length=255), nullable=False),
        sa.Column("sends", sa.Integer(), nullable=False),
        sa.Column("send_at", sa.Double(), nullable=False),
        sa.Column("sent_to_boot", sa.String(length=255), nullable=False),
        sa.Column("starting_epoch", sa.Integer(), nullable=False),
        sa.Column("fenced", sa.Boolean(), nullable=False),
        sa.Column("reported_epoch", sa.Integer(), nullable=False),
        sa.Column("serial", sa.Integer(), nullable=False),
        sa.Column("outcome", sa.String(length=32), nullable=True),
        sa.Column("error", LONG_TEXT, nullable=False),
        sa.Column("power", sa.String(length=32), nullable=False),
        sa.Column("lost_power", sa.Boolean(), nullable=False),
        sa.Column("offer", LONG_TEXT, nullable=False),
        sa.ForeignKeyConstraint(["node_id"], ["nodes.id"], name=op.f("fk_claims_node_id")),
        sa.ForeignKeyConstraint(["server_id"], ["servers.id"], name=op.f("fk_claims_server_id")),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint(
            "server_id", "node_id", "operation_id", name=op.f("uq_claims_server_id_node_id_operation_id")
        ),
        **OPTIONS,
    )
    op.create_index(op.f("ix_claims_host_id_serial"), "claims", ["host_id", "serial"], unique=False)
    op.create_index(op.f("ix_claims_node_id"), "claims", ["node_id"], unique=False)
    op.create_table(
        "node_bids",
        sa.Column("node_id", sa.String(length=36), nullable=False),
        sa.Column("host_id", sa.String(length=36), nullable=False),
        sa.Column("node", LONG_TEXT, nullable=False),
        sa.ForeignKeyConstraint(["host_id"], ["hosts.id"], name=op.f("fk_node_bids_host_id"), ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["node_id"], ["nodes.id"], name=op.f("fk_node_bids_node_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("node_id", "host_id"),
        **OPTIONS,
    )
    op.create_index(op.f("ix_node_bids_host_id"), "node_bids", ["host_id"], unique=False)
    op.create_table(
        "aggregates",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("uuid", sa.String(length=36), nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("metadata", LONG_TEXT, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name", name=op.f("uq_aggregates_name")),
        sa.UniqueConstraint("uuid", name=op.f("uq_aggregates_uuid")),
        **OPTIONS,
    )
    op.create_table(
        "flavors",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.String(length=255), nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("vcpus", sa.Integer(), nullable=False),
        sa.Column("memory_mb", sa.Integer(), nullable=False),
        sa.Column("root_gb", sa.Integer(), nullable=False),
        sa.Column("ephemeral_gb", sa.Integer(), nullable=False),
        sa.Column("swap_mb", sa.Integer(), nullable=False),
        sa.Column("rxtx_factor", sa.Double(), nullable=False),
        sa.Column("is_public", sa.Boolean(), nullable=False),
        sa.Column("description", LONG_TEXT, nullable=True),
        sa.Column("extra_specs", LONG_TEXT, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id", name=op.f("uq_flavors_id")),
        sa.UniqueConstraint("name", name=op.f("uq_flavors_name")),
        **OPTIONS,
    )
    op.create_table(
        "guards",
        sa.Column("kind", sa.String(length=32), nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "name"),
        **OPTIONS,
    )
    op.create_table(
        "keypairs",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("user_id", sa.String(length=255), nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("type", sa.String(length=8), nullable=False),
        sa.Column("public_key", LONG_TEXT, nullable=False),
        sa.Column("fingerprint", sa.String(length=255), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("user_id", "name", name=op.f("uq_keypairs_user_id_name")),
        **OPTIONS,
    )
    op.create_table(
        "quota_classes",
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("resource", sa.String(length=32), nullable=False),
        sa.Column("hard_limit", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("name", "resource"),
        **OPTIONS,
    )
    op.create_table(
        "quotas",
        sa.Column("project_id", sa.String(length=255), nullable=False),
        sa.Column("user_id", sa.String(length=255), nullable=False),
        sa.Column("resource", sa.String(length=32), nullable=False),
        sa.Column("hard_limit", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("project_id", "user_id", "resource"),
        **OPTIONS,
    )
    op.create_table(
        "aggregate_hosts",
        sa.Column("aggregate_uuid", sa.String(length=36), nullable=False),
        sa.Column("host_id", sa.String(length=36), nullable=False),
        sa.ForeignKeyConstraint(
            ["aggregate_uuid"], ["aggregates.uuid"], name=op.f("fk_aggregate_hosts_aggregate_uuid")
        ),
        sa.ForeignKeyConstraint(["host_id"], ["hosts.id"], name=op.f("fk_aggregate_hosts_host_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("aggregate_uuid", "host_id"),
        **OPTIONS,
    )
    op.create_index(op.f("ix_aggregate_hosts_host_id"), "aggregate_hosts", ["host_id"], unique=False)
    op.create_table(
        "flavor_projects",
        sa.Column("flavor_id", sa.String(length=255), nullable=False),
        sa.Column("project_id", sa.String(length=255), nullable=False),
        sa.ForeignKeyConstraint(
            ["flavor_id"], ["flavors.id"], name=op.f("fk_flavor_projects_flavor_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("flavor_id", "project_id"),
        **OPTIONS,
    )
    op.create_table(
        "drains",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.String(length=36), nullable=False),
        sa.Column("host_id", sa.String(length=36), nullable=False),
        sa.Column("host", sa.String(length=255), nullable=False),
        sa.Column("active_for", sa.String(length=36), nullable=True),
        sa.Column("evacuates", sa.Boolean(), nullable=False),
        sa.Column("parallel", sa.Integer(), nullable=False),
        sa.Column("live_only", sa.Boolean(), nullable=False),
        sa.Column("status", sa.String(length=32), nullable=False),
        sa.Column("request", LONG_TEXT, nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("active_for", name=op.f("uq_drains_active_for")),
        sa.UniqueConstraint("id", name=op.f("uq_drains_id")),
        **OPTIONS,
    )
    op.create_index(op.f("ix_drains_finished_at"), "drains", ["finished_at"], unique=False)
    op.create_index(op.f("ix_drains_host"), "drains", ["host"], unique=False)
    op.create_table(
        "departures",
        sa.Column("id", sa.String(length=73), nullable=False),
        sa.Column("drain_id", sa.String(length=36), nullable=False),
        sa.Column("server_id", sa.String(length=36), nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("progress", sa.String(length=32), nullable=False),
        sa.Column("reason", LONG_TEXT, nullable=False),
        sa.Column("way", sa.String(length=32), nullable=True),
        sa.Column("request_id", sa.String(length=255), nullable=True),
        sa.Column("node_id", sa.String(length=36), nullable=True),
        sa.Column("destination", sa.String(length=255), nullable=True),
        sa.Column("operation_id", sa.String(length=36), nullable=True),
        sa.Column("gathering", sa.String(length=36), nullable=True),
        sa.Column("called_off", sa.Boolean(), nullable=False),
        sa.Column("failure", LONG_TEXT, nullable=False),
        sa.Column("failed_nodes", LONG_TEXT, nullable=False),
        sa.Column("failed_ways", LONG_TEXT, nullable=False),
        sa.ForeignKeyConstraint(["drain_id"], ["drains.id"], name=op.f("fk_departures_drain_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        **OPTIONS,
    )
    op.create_index(op.f("ix_departures_drain_id"), "departures", ["drain_id"], unique=False)
    op.create_table(
        "past_usage",
        sa.Column("id", sa.String(length=36), nullable=False),
        sa.Column("project_id", sa.String(length=255), nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("vm_state", sa.String(length=32), nullable=False),
        sa.Column("sizes", LONG_TEXT, nullable=False),
        sa.Column("first_launched_at", sa.Double(), nullable=False),
        sa.Column("deleted_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        **OPTIONS,
    )
    op.create_index(op.f("ix_past_usage_deleted_at"), "past_usage", ["deleted_at"], unique=False)
    op.create_index(
        op.f("ix_past_usage_project_id_deleted_at"), "past_usage", ["project_id", "deleted_at"], unique=False
    )
    op.create_table(
        "notifications",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.String(length=36), nullable=False),
        sa.Column("event", sa.String(length=255), nullable=False),
        sa.Column("priority", sa.String(length=32), nullable=False),
        sa.Column("host", sa.String(length=255), nullable=True),
        sa.Column("payload", LONG_TEXT, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("leased_until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id", name=op.f("uq_notifications_id")),
        **OPTIONS,
    )
    op.create_table(
        "console_tokens",
        sa.Column("id", sa.String(length=64), nullable=False),
        sa.Column("server_id", sa.String(length=36), nullable=False),
        sa.Column("claim_id", sa.String(length=36), nullable=False),
        sa.Column("console", sa.String(length=32), nullable=False),
        sa.Column("gate", LONG_TEXT, nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.Column("ends_sessions", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        **OPTIONS,
    )
    op.create_index(op.f("ix_console_tokens_expires_at"), "console_tokens", ["expires_at"], unique=False)
    op.create_table(
        "passwords",
        sa.Column("server_id", sa.String(length=36), nullable=False),
        sa.Column("encrypted", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["server_id"], ["servers.id"], name=op.f("fk_passwords_server_id")),
        sa.PrimaryKeyConstraint("server_id"),
        **OPTIONS,
    )
