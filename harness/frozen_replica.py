"""Freezing one replica inside a transaction, under steady work, while another project builds servers."""

import contextlib
import getpass
import os
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pymysql
import requests
from pymysql.cursors import Cursor

from harness import Client, Cloud, User, until
from harness.cloud import NO_QUOTAS

KINDS = ("api", "placement", "conductor", "scheduler", "cell1")
REPLICAS = [name for kind in KINDS for name in (kind, f"{kind}-2")]
BUSY_CLIENTS = 3
PAUSE_SECONDS = 0.2
# InnoDB renews its list of transactions only when nobody has read it for a tenth of a second.
LISTING_SECONDS = 0.11
LOCKING = """
SELECT host FROM information_schema.processlist JOIN information_schema.innodb_trx ON trx_mysql_thread_id = id
WHERE trx_rows_locked > 0 AND command = 'Sleep'
"""


def replicated_cloud(folder: Path) -> Cloud:
    return Cloud(folder, "--distributed", "--replicas", 2, "--hosts", 4, config=NO_QUOTAS)


def hang(cloud: Cloud, name: str, seconds: float) -> list[float]:
    """Freeze a replica for `seconds`, and return how long each of another project's builds took meanwhile."""
    busy, other = cloud.new_user(), cloud.new_user()
    # These users get an API replica that responds, as they would from a load balancer.
    for user in (other, cloud.admin):
        user.compute = _client(cloud, "api-2" if name == "api" else "api", user)
    busy.compute = _client(cloud, name if name.startswith("api") else "api", busy)
    placement = _client(cloud, name if name.startswith("placement") else "placement", cloud.admin)
    providers, times, ended = cloud.providers().values(), [], threading.Event()
    steps = [lambda: _churn(busy)] * BUSY_CLIENTS + [lambda: _no_host_is_down(cloud)]
    steps += [lambda: _allocate(placement, providers)] * (BUSY_CLIENTS if name.startswith("placement") else 0)

    def repeat(step: Callable[[], None]) -> None:
        while not ended.wait(PAUSE_SECONDS):
            step()

    with ThreadPoolExecutor(len(steps)) as pool:
        jobs = [pool.submit(repeat, step) for step in steps]
        try:
            # A scheduler writes nothing.
            with frozen(cloud, name, holding_locks=not name.startswith("scheduler")):
                resume_at = time.monotonic() + seconds
                while (began := time.monotonic()) < resume_at:
                    server_id = other.boot()["id"]
                    times.append(time.monotonic() - began)
                    other.compute.delete(f"/servers/{server_id}", expect=204)
                    ended.wait(PAUSE_SECONDS)
            # No host may be marked down after the replica resumes either. That would happen within this time.
            ended.wait(int(cloud.config(name)["DEFAULT"]["service_down_time"]))
        finally:
            ended.set()
    for job in jobs:
        job.result()
    _delete_all_servers(cloud)
    assert " is down." not in cloud.logs()
    return times


@contextlib.contextmanager
def frozen(cloud: Cloud, name: str, *, holding_locks: bool) -> Iterator[None]:
    process = psutil.Process(cloud.pid(name))

    def freeze_if_holding_locks(cursor: Cursor) -> bool:
        os.kill(process.pid, signal.SIGSTOP)
        time.sleep(LISTING_SECONDS)
        cursor.execute(LOCKING)
        if {f"{each.laddr.ip}:{each.laddr.port}" for each in process.net_connections()} & {row[0] for row in cursor}:
            return True
        os.kill(process.pid, signal.SIGCONT)
        return False

    try:
        if holding_locks:
            with as_administrator(cloud.dir / "data" / "mariadb") as cursor:
                until(lambda: freeze_if_holding_locks(cursor), 600, interval=0.003)
        else:
            os.kill(process.pid, signal.SIGSTOP)
        yield
    finally:
        os.kill(process.pid, signal.SIGCONT)


@contextlib.contextmanager
def as_administrator(home: Path) -> Iterator[Cursor]:
    """A cursor on the private MariaDB in that folder, which authenticates its owner through the Unix socket."""
    # A socket's path may have only 107 bytes.
    tables = os.open(home / "tables", os.O_RDONLY)
    try:
        path = f"/proc/self/fd/{tables}/mariadb.sock"
        with pymysql.connect(unix_socket=path, user=getpass.getuser(), autocommit=True) as connection:
            yield connection.cursor()
    finally:
        os.close(tables)


def _client(cloud: Cloud, name: str, user: User) -> Client:
    url = f"http://127.0.0.1:{cloud.ports[name]}"
    if name.startswith("api"):
        return Client(f"{url}/v2.1", user.token, "compute")
    return Client(url, user.token, "placement")


def _accepted(client: Client, method: str, path: str, body: object = None) -> requests.Response | None:
    """A request to the frozen replica waits until it resumes, and then succeeds or is rejected."""
    with contextlib.suppress(requests.ConnectionError):
        response = client.request(method, path, body, timeout=900)
        assert response.ok or response.status_code in (404, 409, 503), response.text
        return response if response.ok else None
    return None


def _churn(user: User) -> None:
    """These requests lock a server that a conductor is working on."""
    if created := _accepted(user.compute, "POST", "/servers", user.server_body()):
        path = f"/servers/{created.json()['server']['id']}"
        _accepted(user.compute, "PUT", path, {"server": {"name": "renamed"}})
        until(lambda: _accepted(user.compute, "DELETE", path), 900)


def _allocate(placement: Client, providers: Iterable[str]) -> None:
    """This locks every host's provider."""
    path, allocations = f"/allocations/{uuid.uuid4()}", {key: {"resources": {"DISK_GB": 1}} for key in providers}
    owner = {"project_id": "outside", "user_id": "outside", "consumer_type": "OTHER", "consumer_generation": None}
    _accepted(placement, "PUT", path, {"allocations": allocations, **owner})
    until(lambda: _accepted(placement, "DELETE", path) or not placement.read(path)["allocations"])


def _no_host_is_down(cloud: Cloud) -> None:
    states = cloud.host_states()
    assert set(states.values()) == {"up"}, states


def _delete_all_servers(cloud: Cloud) -> None:
    for server in cloud.admin.servers("all_tenants=1"):
        assert server["status"] != "ERROR", server["fault"]
        _accepted(cloud.admin.compute, "DELETE", f"/servers/{server['id']}")
    cloud.assert_consistent()
    assert not any(host.guests() for host in cloud.hosts.values())
