"""A simulated cloud that the release saved, opened by today's code."""

import contextlib
import pickle
import shutil
import sqlite3

import alembic.command
import msgspec

from harness.databases import KEY
from tests.simulator.cinder import Attachment, Snapshot
from tests.simulator.cloud import Cloud
from tests.simulator.simulation import Simulation
from tests.simulator.world import World
from wharfinger.cli import db
from wharfinger.clients.network import Port
from wharfinger.common.config import options
from wharfinger.common.db import migrate
from wharfinger.common.db.database import Database
from wharfinger.common.db.revisions import SCHEMAS
from wharfinger.common.model import Image

TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT IN ('alembic_version', 'sqlite_sequence')"


class Saved:
    def __init__(self, path):
        self.path = path
        self.facts = pickle.loads((path / "facts.pickle").read_bytes())

    def __str__(self):
        return f"{self.path.name}, which has {self.facts['news']}"

    @contextlib.contextmanager
    def opened(self, sync):
        """`sync(file, database, section)` fills a simulator's database from a file of the release."""
        world, folder = World(seed=int(self.path.name) + 10**6), self.path.parents[1] / "cloud"
        # The control plane was away for a minute.
        world.now = self.facts["now"] + 60
        folder.mkdir()
        try:
            with _Upgraded(world, folder, self, sync) as cloud:
                simulated = Simulation(cloud)
                vars(simulated.users).update(self.facts["people"])
                simulated.invariants.take_as_given()
                yield simulated
        finally:
            shutil.rmtree(folder)


def sync_in_sqlite(path, simulated, section):
    with contextlib.closing(Database(f"sqlite:///{path}", keys=[KEY])) as database:
        db.upgrade(database, section)
    with contextlib.closing(sqlite3.connect(path)) as upgraded:
        upgraded.backup(simulated.connection)


def sync_in_mariadb(mariadb, path, simulated, section):
    """The rows pass through the release's schema on MariaDB, and its migrations there."""
    schema = SCHEMAS[section]

    def make_released_schema(connection):
        alembic.command.upgrade(migrate.alembic_config(connection, schema.migrations), f"{schema.prefix}_0001")

    with (
        contextlib.closing(sqlite3.connect(path)) as released,
        contextlib.closing(Database(mariadb.fresh_url(), keys=[KEY])) as database,
    ):
        database.write(make_released_schema, idle_seconds=60)
        tables = [name for (name,) in released.execute(TABLES)]
        database.write(lambda to: _copy(tables, released.cursor(), to.connection.cursor(), "%s"), idle_seconds=60)
        db.upgrade(database, section)
        tables = [name for (name,) in simulated.connection.execute(TABLES)]
        database.read(lambda source: _copy(tables, source.connection.cursor(), simulated.connection.cursor(), "?"))
        simulated.connection.commit()


def _copy(tables, source, target, placeholder):
    for table in tables:
        source.execute(f"SELECT * FROM `{table}`")
        columns = [f"`{column[0]}`" for column in source.description]
        insert = f"REPLACE INTO `{table}` ({', '.join(columns)}) VALUES ({', '.join([placeholder] * len(columns))})"
        target.executemany(insert, source.fetchall())


class _Upgraded(Cloud):
    def __init__(self, world, folder, saved, sync):
        self._saved, self._sync = saved, sync
        super().__init__(world, folder, **saved.facts["layout"])

    def _start(self, replicas):
        path, facts = self._saved.path, self._saved.facts
        shutil.copytree(path / "files", self.folder, dirs_exist_ok=True)
        for host in self.hosts:
            vars(host).update(facts["hosts"][host.name])
            host.signer.host_id = host.id
        vars(self).update(facts["cloud"])
        self._load_neighbours(facts)
        super()._start(replicas)

    def _add_cells(self):
        path = self._saved.path
        self._sync(path / "api.sqlite", self.api_database, options.API_DATABASE)
        # The release's simulator gave all servers one reservation ID, though each had a request of its own.
        self.api_database.connection.execute("UPDATE servers SET reservation_id = id")
        self.api_database.connection.commit()
        stored = "".join(self.api_database.connection.iterdump())
        assert not [secret for secret in self._saved.facts["secrets"] if secret in stored]
        for cell, database in self.cell_databases.items():
            self._sync(path / f"{cell}.sqlite", database, options.CELL_DATABASE)

    def _load_neighbours(self, facts):
        for name in ("glance", "neutron", "cinder"):
            vars(getattr(self, name)).update(facts[name])
        self.glance.images = msgspec.convert(self.glance.images, dict[str, Image])
        self.neutron.ports = msgspec.convert(self.neutron.ports, dict[str, Port])
        self.cinder.attachments = msgspec.convert(self.cinder.attachments, dict[str, Attachment])
        self.cinder.snapshots = {
            tag: Snapshot(tag, volume_id, "available") for tag, volume_id in self.cinder.snapshots.items()
        }
        for link_id, link in self.cinder.attachments.items():
            if link.host:
                self.cinder.luns[link_id] = self.cinder.mappings[link.volume_id, link.host] = 0
