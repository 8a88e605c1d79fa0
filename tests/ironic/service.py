"""The real ironic, with fake hardware. One serves a whole test process, and each test keeps to shards of its own.

Fake hardware never waits and never fails, so such states are written to ironic's database. Ironic acts on them as on
its own.
"""

import atexit
import base64
import contextlib
import functools
import gzip
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import requests

from harness import Client, free_ports, require_programs, until
from harness.cloud import START_TIMEOUT
from harness.machine import missing, spawn
from tests.ironic.proxy import Proxy

CONFIG = """
[DEFAULT]
auth_strategy = noauth
rpc_transport = none
host = localhost
my_ip = 127.0.0.1
state_path = {folder}
tempdir = {folder}
enabled_hardware_types = fake-hardware
enabled_boot_interfaces = fake
enabled_deploy_interfaces = fake
enabled_management_interfaces = fake
enabled_power_interfaces = fake
enabled_vendor_interfaces = no-vendor
enabled_network_interfaces = noop,flat
default_network_interface = noop
[api]
host_ip = 127.0.0.1
port = {port}
max_limit = {page}
[conductor]
sync_power_state_interval = 0
sync_local_state_interval = 0
[database]
connection = sqlite:///{folder}/ironic.sqlite
sqlite_synchronous = false
[dhcp]
dhcp_provider = none
[neutron]
auth_type = none
cleaning_network = private
endpoint_override = {neutron}
[oslo_concurrency]
lock_path = {folder}
"""
PAGE = 400
# In the same write, so that no listing sees the state that ironic meant.
DETOURS = """
CREATE TABLE detours (node, before, instead_of, state, error);
CREATE TRIGGER detour AFTER UPDATE OF provision_state ON nodes BEGIN
    UPDATE nodes SET provision_state = state, last_error = error FROM detours
    WHERE id = NEW.id AND (node, before, instead_of) = (NEW.uuid, OLD.provision_state, NEW.provision_state);
END;
"""
PROPERTIES = {"cpus": 8, "memory_mb": 16384, "local_gb": 100, "cpu_arch": "x86_64"}


@functools.cache
def shared_ironic():
    require_programs("xorrisofs", package="xorriso")
    tool = Path(__file__).parents[2] / "tools" / "ironic-venv"
    made = subprocess.run([tool], env=os.environ | {"PYTHON": sys.executable}, capture_output=True, text=True)
    if made.returncode:
        missing(f"Ironic could not be installed: {made.stderr[-2000:]}")
    with contextlib.ExitStack() as stack:
        ironic = Ironic(Path(made.stdout.strip()), stack)
        atexit.register(stack.pop_all().close)
    return ironic


def new_shard():
    return f"shard-{uuid.uuid4().hex[:8]}"


def unpack(drive, folder):
    """The files of a config drive, as ironic is given it."""
    (folder / "drive.iso").write_bytes(gzip.decompress(base64.b64decode(drive)))
    command = ["xorriso", "-osirrox", "on", "-indev", "drive.iso", "-extract", "/openstack/latest", "files"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return {path.name: path.read_bytes() for path in (folder / "files").iterdir()}


class Ironic:
    def __init__(self, venv, stack):
        self.folder = folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ironic-")))
        port = stack.enter_context(free_ports())
        # Ironic's way to the network service of whichever cloud is being tested.
        self.neutron = stack.enter_context(Proxy())
        self.url = f"http://127.0.0.1:{port}"
        self._client = Client(f"{self.url}/v1")
        shutil.copy(venv / "empty.sqlite", folder / "ironic.sqlite")
        with self._database() as database:
            database.executescript(DETOURS)
        config, log = folder / "ironic.conf", folder / "ironic.log"
        config.write_text(CONFIG.format(folder=folder, port=port, page=PAGE, neutron=self.neutron.url))
        process = spawn([venv / "bin" / "ironic", "--config-file", config], log, {"PYTHONDONTWRITEBYTECODE": ""})
        stack.callback(_end, process)
        until(lambda: process.poll() is not None or self._serves(), START_TIMEOUT, interval=0.2)
        assert process.poll() is None, log.read_text()

    def call(self, method, path, body=None):
        def unlocked():
            response = self._client.request(method, path, body, headers={"X-OpenStack-Ironic-API-Version": "1.82"})
            assert "is locked by host" not in response.text
            return [response]

        [response] = until(unlocked)
        assert response.ok, response.text
        return response.json() if response.content else None

    def enrol(self, shard, **fields):
        """An available node, as an operator makes it."""
        usual = {"driver": "fake-hardware", "shard": shard, "properties": PROPERTIES}
        node_id = self.call("POST", "/nodes", usual | fields)["uuid"]
        self.move(node_id, "manage", "manageable")
        self.move(node_id, "provide", "available")
        # A real controller would have told its state by now.
        self.force(node_id, power_state="power off")
        return node_id

    def move(self, node_id, verb, state):
        self.call("PUT", f"/nodes/{node_id}/states/provision", {"target": verb})
        self.wait_for(node_id, state)

    def update(self, node_id, **fields):
        self.call("PATCH", f"/nodes/{node_id}", [{"op": "add", "path": f"/{k}", "value": v} for k, v in fields.items()])

    def node(self, node_id):
        return self.call("GET", f"/nodes/{node_id}")

    def wait_for(self, node_id, state):
        query = "SELECT provision_state, reservation FROM nodes WHERE uuid = ?"
        until(lambda: self.sql(query, node_id) == [(state, None)])

    def sql(self, statement, *values):
        with self._database() as database:
            return database.execute(statement, values).fetchall()

    def force(self, node_id, **columns):
        self.sql(
            f"UPDATE nodes SET {', '.join(f'{c} = ?' for c in columns)} WHERE uuid = ?", *columns.values(), node_id
        )

    def copy(self, node_id, count):
        """More nodes like this one, sooner than the API makes them."""
        names = [name for _, name, *_ in self.sql("PRAGMA table_info(nodes)") if name not in ("id", "uuid")]
        ids, columns = [str(uuid.uuid4()) for _ in range(count)], ", ".join(f'"{name}"' for name in names)
        with self._database() as database:
            statement = f"INSERT INTO nodes (uuid, {columns}) SELECT ?, {columns} FROM nodes WHERE uuid = ?"
            database.executemany(statement, [(copy_id, node_id) for copy_id in ids])
        return ids

    def remove(self, shard):
        for table in ("ports", "portgroups", "node_traits", "node_history"):
            self.sql(f"DELETE FROM {table} WHERE node_id IN (SELECT id FROM nodes WHERE shard = ?)", shard)
        self.sql("DELETE FROM nodes WHERE shard = ?", shard)

    def deploys_end_in(self, state, *node_ids):
        error = "The agent at http://10.0.0.9:9999/v1 gave up." if "failed" in state else None
        return self._detour(node_ids, "deploying", "active", state, error)

    def cleanings_end_in(self, state, *node_ids):
        return self._detour(node_ids, "cleaning", "available", state, None)

    @contextlib.contextmanager
    def _detour(self, node_ids, *route):
        for node_id in node_ids:
            self.sql("INSERT INTO detours VALUES (?, ?, ?, ?, ?)", node_id, *route)
        try:
            yield
        finally:
            for node_id in node_ids:
                self.sql("DELETE FROM detours WHERE node = ?", node_id)

    @contextlib.contextmanager
    def _database(self):
        with contextlib.closing(sqlite3.connect(self.folder / "ironic.sqlite", timeout=60)) as database, database:
            yield database

    def _serves(self):
        with contextlib.suppress(requests.ConnectionError):
            return "fake-hardware" in self._client.get("/drivers").text
        return False


def _end(process):
    """With its worker. It has nothing to save."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
