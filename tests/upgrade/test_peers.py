"""Bare-metal hosts and nodes that the release stored."""

import contextlib
import uuid

import alembic.command
import msgspec
import pytest
import sqlalchemy as sa

from harness.databases import KEY
from tests.cli.test_manage import conductor, said
from wharfinger.apidb import all_tables
from wharfinger.apidb.hosts import enrolments, node_takeover
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.schema import tables
from wharfinger.cli import db
from wharfinger.common.config import options
from wharfinger.common.db import migrate
from wharfinger.common.db.database import Database
from wharfinger.common.model import Node
from wharfinger.conductor.cells import node_sync

HOST = {
    "cell": "c",
    "address": "",
    "revision": 1,
    "up": 1,
    "boot_id": "",
    "release": "",
    "orders": "{}",
} | dict.fromkeys(
    ["in_doubt", "removed", "failed_builds", "build_failed_at", "disabled", "forced_down", "updated_at"], 0
)
NODE = {"present": 1, "digest": "", "architecture": "", "cpu_info": "{}", "connector": "{}"} | dict.fromkeys(
    ["unavailable", "hypervisor_version", "resizes_a_copy"], 0
)


def fill(connection):
    alembic.command.upgrade(migrate.alembic_config(connection, all_tables.MIGRATIONS), "api_0001")

    def insert(name, /, **row):
        connection.execute(sa.table(name, *map(sa.column, row)).insert(), row)

    insert("cells", name="c", transport_url="local:///c", heard_at=0)
    for name in ("owner", "standby", "kvm", "idle"):
        insert("hosts", **HOST | {"id": name, "name": name, "forced_down": name == "owner"})
    for host, kind, whole in (("owner", "ironic", '{"CUSTOM_GOLD":1}'), ("kvm", "QEMU", "{}")):
        insert("nodes", id=kind, name=kind, host_id=host, hypervisor_type=kind, whole=whole, abilities="[]", **NODE)
    for host in ("standby", "kvm"):
        insert("node_bids", node_id="ironic", host_id=host, node="{}")


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("mariadb", marks=pytest.mark.real)])
def test_they_become_peers_and_a_hypervisor_that_lists_their_node_does_not(request, tmp_path, kind):
    url = f"sqlite:///{tmp_path}/db" if kind == "sqlite" else request.getfixturevalue("mariadb").fresh_url()
    with contextlib.closing(Database(url)) as database:
        database.write(fill)
        migrate.upgrade(database, all_tables.MIGRATIONS)
        enrolled = [(item.name, item.peer_group) for item in database.read(enrolments.load)]
        heirs = database.read(
            lambda db: db.scalars(
                node_takeover.ALLOWED_TAKEOVERS.with_only_columns(node_takeover.SUCCESSOR.c.name)
            ).all()
        )
    assert (enrolled, heirs) == ([("owner", "ironic"), ("standby", "ironic")], ["standby"])


@pytest.mark.process
def test_enrolment_keeps_their_ids_and_their_peer_group(tmp_path):
    with contextlib.closing(Database(url := f"sqlite:///{tmp_path}/db", keys=[KEY])) as database:
        database.write(fill)
        db.upgrade(database, options.API_DATABASE)
    manage = conductor(tmp_path, url)
    for name in ("kvm", "owner"):
        said(manage("host", "enrol", name, "--output", tmp_path / f"{name}.conf"))
    assert [line.split()[:6] for line in said(manage("host", "list")).splitlines()[1:]] == [
        ["idle", "c", "idle", "none", "yes", "-"],
        ["kvm", "c", "kvm", "issued", "yes", "-"],
        ["owner", "c", "owner", "issued", "yes", "ironic"],
        ["standby", "c", "standby", "none", "yes", "ironic"],
    ]


def test_the_driver_of_a_released_ironic_node_still_binds_its_ports(tmp_path):
    def binding(connection):
        return {site.hypervisor_type: site.binds_ports for site in load_sites(connection).values()}

    def report_as_the_release_does(connection):
        connection.execute(tables.node_bids.delete())
        for host, kind in (("owner", "ironic"), ("kvm", "QEMU")):
            listed = {"id": str(uuid.uuid4()), "name": kind, "hypervisor_type": kind, "inventory": {}}
            node_sync.record(connection, [node_sync.Listing(host, [msgspec.convert(listed, Node)], disabled=False)], {})
        connection.execute(tables.nodes.delete().where(~tables.nodes.c.present))

    with contextlib.closing(Database(f"sqlite:///{tmp_path}/db")) as database:
        database.write(fill)
        migrate.upgrade(database, all_tables.MIGRATIONS)
        stored = database.read(binding)
        database.write(report_as_the_release_does)
        assert stored == database.read(binding) == {"ironic": True, "QEMU": False}
