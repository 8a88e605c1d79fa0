"""Provisioning a cloud before its daemons start: schemas, cells, flavors, quotas, users, a network and an image.

Every step is safe to repeat. A step that must not recreate what a user deleted leaves a marker file when it is done.
"""

import contextlib
import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path

import sqlalchemy as sa

from wharfinger.api.quotas import OPTIONS as QUOTA_OPTIONS
from wharfinger.apidb import all_tables, key_rotation
from wharfinger.apidb.catalog import flavors, quotas
from wharfinger.apidb.hosts import cells, enrolments
from wharfinger.apidb.hosts.aggregate_changes import Refused
from wharfinger.apidb.schema import grants
from wharfinger.cell import tables as cell_tables
from wharfinger.common.db import migrate
from wharfinger.common.db.database import Database
from wharfinger.common.errors import SetupError
from wharfinger.common.protocol.signing import Signer
from wharfinger.standalone import demo_image
from wharfinger.standalone.folder import write_file
from wharfinger.standalone.layout import ADDRESS
from wharfinger.standalone.plan import ADMINISTRATOR, API_DATABASE, Plan, conductor_in
from wharfinger.standalone.services import seed
from wharfinger.standalone.supervisor import Command, Supervisor

PEER_GROUP = "local"
BUILD_DEMO_IMAGE = """
from wharfinger.common.errors import SetupError
from wharfinger.standalone import demo_image
try:
    demo_image.path()
except SetupError as error:
    raise SystemExit(" ".join(str(error).split()))
"""


def prepare_databases(plan: Plan, admin_project_id: str) -> None:
    for cell in plan.layout.cells:
        with contextlib.closing(Database(plan.database_url(cell))) as database:
            migrate.upgrade(database, cell_tables.MIGRATIONS)
    with contextlib.closing(Database(plan.database_url("conductor"), keys=[plan.folder.encryption_key()])) as database:
        migrate.upgrade(database, all_tables.MIGRATIONS)
        database.write(lambda connection: _register_cells(connection, plan))
        database.write(lambda connection: enrol_hosts(connection, plan))
        key_rotation.encrypt_all(database)
        if not (marker := plan.folder.seed_marker("peers")).exists():
            database.write(lambda connection: cells.set_peer_group(connection, plan.layout.cells, PEER_GROUP))
            write_file(marker, "")
        if not (marker := plan.folder.seed_marker("flavors")).exists():
            database.write(_add_flavors)
            write_file(marker, "")
        if not (marker := plan.folder.seed_marker("quotas")).exists():
            unlimited = {option.name: quotas.UNLIMITED for option in QUOTA_OPTIONS}
            database.write(
                lambda connection: quotas.set_limits(connection, admin_project_id, quotas.WHOLE_PROJECT, unlimited)
            )
            write_file(marker, "")
    if plan.layout.distributed:
        grant_tables(plan)


def grant_tables(plan: Plan) -> None:
    """Give daemons that may use only some tables just those. The others got their grants as MariaDB started."""

    def grant(connection: sa.Connection, daemon: str) -> None:
        account = f"'{daemon}'@'{ADDRESS}'"
        connection.exec_driver_sql(f"REVOKE ALL PRIVILEGES, GRANT OPTION FROM {account}")
        for statement in grants.statements(daemon, API_DATABASE, account):
            connection.exec_driver_sql(statement)

    with contextlib.closing(Database(plan.database_url(ADMINISTRATOR))) as database:
        for daemon, by_table in grants.GRANTS.items():
            if grants.ALL_TABLES not in by_table:
                database.write(functools.partial(grant, daemon=daemon))


def prepare_services(plan: Plan, supervisor: Supervisor, say: Callable[[str], None]) -> seed.Seeded:
    marker = plan.folder.seed_marker("image")
    image = None if marker.exists() else _demo_image(plan, supervisor, say)
    seeded = seed.seed(plan.folder.services, plan.catalog, image)
    if image is not None:
        write_file(marker, "")
    return seeded


def _register_cells(connection: sa.Connection, plan: Plan) -> None:
    known = {cell.name for cell in cells.load_cells(connection)}
    for name in plan.layout.cells:
        register = cells.set_transport_url if name in known else cells.add_cell
        register(connection, name, plan.bus_url(conductor_in(name)))


def enrol_hosts(connection: sa.Connection, plan: Plan) -> None:
    """Enrol each host with the credentials in its config file. The rest of an earlier enrolment stays."""
    known = {enrolment.name: enrolment for enrolment in enrolments.load(connection)}
    # As peers, so that a node moves to another host when its shard changes.
    peer_group = "ironic" if plan.layout.driver == "ironic" else None
    for host in plan.layout.hosts:
        credentials = plan.credentials[host.name]
        earlier = known.get(host.name, enrolments.Enrolment(host.name, host.cell, peer_group=peer_group))
        public_key = Signer(credentials.id, credentials.private_key).public_key
        if (wanted := earlier._replace(cell=host.cell, host_id=credentials.id, public_key=public_key)) != earlier:
            try:
                enrolments.enrol(connection, wanted)
            except Refused as refusal:
                raise SetupError(f"{refusal}, or restore {plan.folder.state_path(host.name)}.") from None


def _add_flavors(connection: sa.Connection) -> None:
    now = time.time()
    for flavor in (
        flavors.FlavorRecord(id="1", name="m1.tiny", vcpus=1, memory_mb=512, root_gb=1, created_at=now),
        flavors.FlavorRecord(id="2", name="m1.small", vcpus=1, memory_mb=2048, root_gb=20, created_at=now),
    ):
        with contextlib.suppress(flavors.FlavorExists):
            flavors.add_flavor(connection, flavor)


def _demo_image(plan: Plan, supervisor: Supervisor, say: Callable[[str], None]) -> Path | bytes | None:
    if plan.layout.driver in ("fake", "hyperv", "ironic"):
        return seed.PLACEHOLDER
    say("Preparing the image `demo`. The first time, this takes up to a minute.")
    try:
        # Built by a child, so that a signal ends the build at once.
        supervisor.run("demo-image", Command([sys.executable, "-P", "-c", BUILD_DEMO_IMAGE]))
        return demo_image.path()
    except SetupError as error:
        say(f"Going on without the image `demo`. {error}")
        return None
