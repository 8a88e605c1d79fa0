"""Real parts with faults at their edges."""

from harness.databases import KEY
from tests.simulator.checks.secrets import refuse_clear_secrets
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.compute.journal import Journal
from wharfinger.drivers.fake import FakeDriver
from wharfinger.drivers.fake.machine import Machine


class FaultyDatabase:
    def __init__(self, world, metadata, *, is_api_database=False):
        self.world = world
        self.is_api_database = is_api_database
        self.down = self.read_only = False
        self.real = Database("sqlite://", keys=[KEY])
        if is_api_database:
            refuse_clear_secrets(self.real)
        self.real.write(lambda connection: [tables.create_all(connection) for tables in metadata])
        self.connection = self.real.read(lambda connection: connection.connection.driver_connection)

    def ask_time(self):
        if self.down:
            raise Unreachable("The database is down.")
        return self.world.database_now

    def read(self, work):
        self._connect()
        return self.real.read(work)

    def snapshot(self, work):
        self._connect()
        return self.real.snapshot(work)

    def write(self, work):
        def then_maybe_die(connection):
            result = work(connection)
            self.world.crash_point("before a commit")
            return result

        self._connect()
        if self.read_only:
            raise Unreachable("The database is read-only.")
        result = self.real.write(then_maybe_die)
        self.world.changed |= self.is_api_database
        self.world.crash_point("after a commit")
        if self.world.chance("database"):
            raise Unreachable("The answer to COMMIT was lost.")
        return result

    def _connect(self):
        if self.down or self.world.chance("database"):
            raise Unreachable("The database is down.")


class FaultyJournal(Journal):
    """SQLite refuses to write it now and then, and while its host has the file `fail/journal`."""

    def __init__(self, world, path):
        super().__init__(path)
        self._connection.execute("PRAGMA synchronous = OFF")
        self.world, self._switch = world, path.with_name("fail") / "journal"

    def _write(self, rows):
        self._connection.execute(f"PRAGMA query_only = {self._switch.exists() or self.world.chance('disk')}")
        super()._write(rows)

    def record(self, entries):
        if entries:
            self.world.crash_point("before a journal write")
            super().record(entries)
            self.world.crash_point("after a journal write")


class FaultyMachine(Machine):
    """The daemon can die between any two of the hypervisor's changes, and a live migration's link can break."""

    def __init__(self, world, root):
        super().__init__(root)
        self.world = world

    def fails(self, step):
        return super().fails(step) or (step in ("switch", "proof") and self.world.chance("link"))

    def _write(self, server_id, guests):
        super()._write(server_id, guests)
        self.world.touch(self.root.name, server_id)
        self.world.crash_point("in the driver")


class FaultyDriver(FakeDriver):
    def __init__(self, world, context):
        self.world = world
        super().__init__(context)

    @property
    def _storage(self):
        root = self._here.root
        return root / "mount-point" if (root / "unmounted").exists() else self._mounted

    @_storage.setter
    def _storage(self, path):
        self._mounted = path

    def _open(self, root):
        return FaultyMachine(self.world, root)
