"""A private Ceph cluster on loopback: one monitor, one manager, and one OSD that keeps its data in memory."""

import base64
import contextlib
import json
import os
import signal
import struct
import subprocess
import tempfile
import uuid
from pathlib import Path

from harness.machine import free_ports, require_programs, spawn
from harness.waiting import until
from wharfinger.standalone.layout import ADDRESS, FIXED_PORTS

PACKAGES = {"rbd": "ceph-common", "ceph-mon": "ceph-mon", "ceph-mgr": "ceph-mgr", "ceph-osd": "ceph-osd"}
CONF = """\
[global]
fsid = {fsid}
mon_host = v2:{address}:{port}
public_addr = {address}
cluster_addr = {address}
ms_bind_msgr1 = false
ms_bind_port_min = {first_spare_port}
ms_bind_port_max = {last_spare_port}
keyring = {folder}/$name.keyring
run_dir = {folder}
crash_dir = {folder}
admin_socket =
log_file =
mon_cluster_log_file = /dev/null
mon_data = {folder}/mon
mon_data_avail_crit = 0
mon_allow_pool_size_one = true
auth_allow_insecure_global_id_reclaim = false
paxos_propose_interval = 0.05
mgr_data = {folder}/mgr
mgr_module_path = {folder}/mgr
mgr_initial_modules =
mgr_stats_period = 1
mgr_tick_period = 1
osd_data = {folder}/osd
osd_objectstore = memstore
memstore_device_bytes = 210G
osd_pool_default_size = 1
osd_pool_default_pg_autoscale_mode = off
osd_crush_chooseleaf_type = 0
"""


class Ceph:
    """It requires cephx. Ceph's programs find a user's key through `conf`; libvirt must be given `key(user)`."""

    def __enter__(self):
        for program, package in PACKAGES.items():
            require_programs(program, package=package)
        with contextlib.ExitStack() as self._stack:
            self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="wharfinger-ceph-")))
            self.conf, self.fsid = self.folder / "ceph.conf", str(uuid.uuid4())
            self.port = self._stack.enter_context(free_ports())
            self._daemons, self._keys = [], {}
            self._start()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def run(self, program, *arguments, **options):
        """Run one of Ceph's programs as the administrator."""
        command = [program, "--conf", self.conf, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        assert not result.returncode, result.stderr
        return result.stdout

    def ask(self, *command):
        return json.loads(self.run(*command, "--format=json"))

    def add_pools(self, *names):
        for name in names:
            self.run("ceph", "osd", "pool", "create", name, 1)
        for name in names:
            self.run("rbd", "pool", "init", name)
        until(lambda: {each["name"] for each in self._usage() if each["stats"]["max_avail"]} >= {*names}, interval=1)

    def add_user(self, name, *pools, read_only=()):
        """With the capabilities that Ceph's manual gives to OpenStack's services."""
        profiles = [f"profile rbd pool={pool}" for pool in pools]
        profiles += [f"profile rbd-read-only pool={pool}" for pool in read_only]
        self._write_keyring(f"client.{name}", mon="profile rbd", osd=", ".join(profiles))
        self.run("ceph", "auth", "import", "-i", self.folder / f"client.{name}.keyring")

    def key(self, user):
        """In base64, as Ceph prints it."""
        return self._keys[f"client.{user}"]

    def images(self, pool):
        return self.ask("rbd", "ls", pool)

    def objects(self, pool):
        return self.run("rados", "--pool", pool, "ls").split()

    def for_qemu(self, image):
        """The file name under which qemu-img and qemu-io open POOL/IMAGE."""
        return f"rbd:{image}:conf={self.conf}"

    def set_quota(self, pool, size):
        """A size of 0 removes the quota. A pool is full while it holds more than its quota."""
        self.run("ceph", "osd", "pool", "set-quota", pool, "max_bytes", size)

    def is_full(self, pool):
        (found,) = (each for each in self.ask("ceph", "osd", "pool", "ls", "detail") if each["pool_name"] == pool)
        return "full" in found["flags_names"].split(",")

    @contextlib.contextmanager
    def silent(self):
        """Suspend the daemons, so that the cluster looks unreachable."""
        self._signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(signal.SIGCONT)

    def _usage(self):
        return self.ask("ceph", "df")["pools"]

    def _signal(self, number):
        for daemon in self._daemons:
            daemon.send_signal(number)

    def _start(self):
        spare = {"first_spare_port": self.port + 1, "last_spare_port": self.port + FIXED_PORTS - 1}
        self.conf.write_text(CONF.format(fsid=self.fsid, address=ADDRESS, port=self.port, folder=self.folder, **spare))
        for name in ("mon", "mgr", "osd"):
            (self.folder / name).mkdir()
        everything = {"mon": "allow *", "osd": "allow *", "mgr": "allow *"}
        keyrings = [self._write_keyring(name, **everything) for name in ("mon.", "client.admin", "mgr.a", "osd.0")]
        keyring, monmap = self.folder / "mon.a.keyring", self.folder / "monmap"
        keyring.write_text("".join(keyrings))
        self.run("monmaptool", "--create", "--fsid", self.fsid, "--addv", "a", f"[v2:{ADDRESS}:{self.port}]", monmap)
        self.run("ceph-mon", "-i", "a", "--mkfs", "--monmap", monmap, "--keyring", keyring)
        self._run_daemon("ceph-mon", "a")
        osd_id = uuid.uuid4()
        self.run("ceph", "osd", "create", osd_id)
        self.run("ceph-osd", "-i", 0, "--mkfs", "--osd-uuid", osd_id)
        self._run_daemon("ceph-osd", "0")
        # The monitor needs the manager to know how full the pools are.
        self._run_daemon("ceph-mgr", "a")

    def _run_daemon(self, program, name):
        daemon = spawn([program, "--conf", self.conf, "-i", name, "-d"], self.folder / f"{program}.log")
        self._daemons.append(daemon)
        self._stack.callback(daemon.wait)
        self._stack.callback(daemon.kill)

    def _write_keyring(self, name, **capabilities):
        # A key's type (AES), date and length, and then the key.
        self._keys[name] = base64.b64encode(struct.pack("<HQH", 1, 0, 16) + os.urandom(16)).decode()
        lines = [
            f"[{name}]",
            f"key = {self._keys[name]}",
            *(f'caps {to} = "{may}"' for to, may in capabilities.items()),
        ]
        text = "\n".join(lines) + "\n"
        (self.folder / f"{name}.keyring").write_text(text)
        return text
