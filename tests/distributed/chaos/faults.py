"""Faults in the control plane, and power cuts to hosts."""

import contextlib
import functools
import itertools
import math
import socket
import sqlite3
import time
from urllib.parse import urlsplit

import amqp
import pymysql

from harness import until
from harness.cloud import START_TIMEOUT
from harness.frozen_replica import as_administrator
from tests.api.helpers import add_image
from tests.distributed.chaos import hosts, machines
from tests.distributed.chaos.checks import ENDED
from tests.scenarios.test_large_images import add_properties
from wharfinger.common.bus import interface

BACKENDS = ("mariadb", "rabbitmq")
REPLICATED = ("api", "placement", "conductor", "scheduler", "cell")
# Longer than a lease, and than a transaction may hang and still be run again.
LONGEST_FAULT = 33
SKEWS = [-3600, -45, 45, 3600]
STEPS = ["spawn", "destroy", "send", "receive", "listen", "live", "snapshot", "start", "stop"]


class ControlPlaneFaults:
    def __init__(self, cloud, history, rng):
        self.cloud, self.history, self.rng = cloud, history, rng
        self.processes = sorted(path.name for path in (cloud.dir / "pids").iterdir())
        self.queues = _queues(cloud)
        self.lasting = 2, LONGEST_FAULT
        # One has nearly as much in its properties as we take, and one as much as Glance does.
        self.large_images = [_large_image(cloud, properties) for properties in (2, 32)]
        self.backends = {kind: [name for name in self.processes if name.startswith(kind)] for kind in BACKENDS}
        self.clustered = len(self.backends["mariadb"]) > 1
        if self.clustered:
            # A cluster loses one node at a time, and only to a fault of its own.
            self.processes = [name for name in self.processes if not name.startswith((*BACKENDS, "epmd", "haproxy"))]

    def run(self, seconds):
        """The first round, which has each kind of fault, is finished however long that takes."""
        deadline, self.lasting = time.monotonic() + seconds, (2, min(seconds / 8, LONGEST_FAULT))
        first = [
            ("kill", self._some("conductor", "scheduler")),
            ("kill", self._some("conductor", "api", "cell")),
            ("kill", self._some("host", "services", "placement")),
            ("kill", self._node("mariadb")),
            ("kill", self._node("rabbitmq")),
            ("hang", self._some("conductor", "api")),
            ("read-only", self._node("mariadb")),
            ("failing journal", self._some("host")),
            ("purge", self.queues),
            ("delete", self.queues),
            ("delete exchange", self.queues),
            ("skew", self._some("conductor", "scheduler", "api", "cell", "host")),
            ("large servers", self.large_images),
        ]
        later = itertools.takewhile(lambda _: time.monotonic() < deadline, iter(self._draw, None))
        for kind, victims in itertools.chain(self.rng.sample(first, len(first)), later):
            time.sleep(self.rng.uniform(2, 6))
            if self.clustered and any(name.startswith(BACKENDS) for name in victims):
                self.await_backends()
            # However fast the cloud is, the fault finds some steps unfinished.
            with contextlib.ExitStack() as held:
                for step in self.rng.sample(STEPS, 4):
                    held.enter_context(self.rng.choice([*self.cloud.hosts.values()]).switched(f"hold/{step}"))
                time.sleep(1)
                self.strike(kind, victims)

    def strike(self, kind, victims):
        strikes = {
            "kill": self._kill,
            "hang": self._hang,
            "read-only": self._make_read_only,
            "failing journal": self._fail_journal,
            "delete exchange": self._delete_exchanges,
            "skew": self._skew,
            "large servers": self._boot_large_servers,
        }
        strikes.get(kind, self._wipe)(kind, victims)

    def await_backends(self):
        """A killed broker or database is a fault until it has started again, which is not in our hands."""

        def are_back():
            if all(map(self._is_back, itertools.chain(*self.backends.values()))):
                return True
            self.history.last_fault_at = time.monotonic()
            return False

        until(are_back, START_TIMEOUT, interval=0.2)

    def _is_back(self, name):
        if self.clustered and name.startswith("mariadb"):
            with contextlib.suppress(pymysql.MySQLError), self._administrator(name) as cursor:
                cursor.execute("SHOW STATUS LIKE 'wsrep_local%'")
                status = dict(cursor.fetchall())
                self.history.commits[name] = max(self.history.commits[name], int(status.get("wsrep_local_commits", 0)))
                return status.get("wsrep_local_state_comment") == "Synced"
            return False
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.cloud.ports[name]))

    def _administrator(self, name):
        return as_administrator(self.cloud.dir / "data" / "mariadb" / (name if self.clustered else ""))

    def _node(self, kind):
        return [self.rng.choice(self.backends[kind])]

    def _some(self, *kinds):
        return [self.rng.choice([name for name in self.processes if name.startswith(kind)]) for kind in kinds]

    def _draw(self):
        rng, kind = self.rng, self.rng.choice(["conductor", "scheduler", "api", "cell", "host"])
        faults = [
            (8, "kill", rng.sample(self.processes, rng.randint(1, 4))),
            (4, "kill", [name for name in self.processes if name.startswith(kind)]),
            (2 + 2 * self.clustered, "kill", self._node("mariadb")),
            (1 + 2 * self.clustered, "kill", self._node("rabbitmq")),
            (3, "hang", self._some(*rng.sample(REPLICATED, rng.randint(1, 3)))),
            (1, "read-only", self._node("mariadb")),
            (0.5, "kill", self.processes),
            (2, "failing journal", self._some("host")),
            (1, "purge", self.queues),
            (3, "delete", self.queues),
            (1, "delete exchange", [rng.choice([*self.queues])]),
            (2, "skew", self._some(kind)),
            (0.5, "large servers", self.large_images),
        ]
        return rng.choices(faults, [weight for weight, *_ in faults])[0][1:]

    def _kill(self, kind, names):
        for name in names:
            self.cloud.kill(name)
            self.history.note_fault(f"{kind} {name.split('-')[0] if name.startswith(BACKENDS) else 'daemon'}", name)

    def _hang(self, kind, names):
        with self.cloud.paused(*names):
            self._last(kind, names)

    def _make_read_only(self, kind, names):
        self.await_backends()
        with self._administrator(*names) as cursor:
            cursor.execute("SET GLOBAL read_only = ON")
            self._last(kind, names)
            cursor.execute("SET GLOBAL read_only = OFF")

    def _fail_journal(self, kind, names):
        """Its lock is taken, since a disk that really failed would take the fake hypervisor's files along."""
        host = self.cloud.hosts[names[0]]
        with contextlib.closing(sqlite3.connect(host.folder / "state" / "journal.sqlite", timeout=30)) as journal:
            journal.execute("BEGIN IMMEDIATE")
            # Steps that were held now end, with results that cannot be written.
            for step in STEPS:
                host.clear(f"hold/{step}")
            self._last(kind, names)

    def _last(self, kind, names):
        self.history.note_fault(kind, names)
        time.sleep(self.rng.uniform(*self.lasting))
        self.history.last_fault_at = time.monotonic()
        self.history.note(f"{kind} has ended")

    def _skew(self, kind, names):
        """The clocks stay wrong to the end, unless they jump again."""
        for name in names:
            machines.set_skew(name, seconds := self.rng.choice(SKEWS))
            self.history.note_fault(kind, f"{name} by {seconds} s")

    def _boot_large_servers(self, kind, image_ids):
        admin = self.cloud.admin
        for image_id in image_ids:
            body = admin.server_body(imageRef=image_id, min_count=10)
            if response := self.history.attempt(admin.compute, "POST", "/servers", body):
                self.history.created.add(response.json()["server"]["id"])
        self.history.note_fault(kind)

    def _delete_exchanges(self, kind, accounts):
        def deleted(account):
            with contextlib.suppress(OSError, amqp.InternalError), self._broker(account) as broker:
                broker.channel().exchange_delete("wharfinger")
                return True
            return False

        for account in accounts:
            until(functools.partial(deleted, account), START_TIMEOUT, 0.5)
            self.history.note_fault(kind, account)

    def _broker(self, account):
        whole = urlsplit(self.cloud.config(account)["DEFAULT"]["transport_url"])
        url, vhost = urlsplit("//" + self.rng.choice(whole.netloc.split(","))), whole.path[1:]
        return amqp.Connection(f"{url.hostname}:{url.port}", url.username, url.password, virtual_host=vhost)

    def _wipe(self, kind, queues):
        for account, names in queues.items():
            until(lambda account=account, names=names: self._wipe_bus(kind, account, names), START_TIMEOUT, 0.5)
        self.history.note_fault(f"{kind} queues")

    def _wipe_bus(self, kind, account, names):
        """False until a broker that was killed is back, and has some of these queues again."""
        broker, wiped = self._broker(account), []
        # RabbitMQ answers with an internal error for a quorum queue that is still being made.
        with contextlib.suppress(OSError, amqp.InternalError), broker:
            channel = broker.channel()
            for name in names:
                with contextlib.suppress(amqp.NotFound):
                    # RabbitMQ 3.10 can never again declare a quorum queue that was deleted while it was being made.
                    found = channel.queue_declare(name, passive=True)
                    if found.consumer_count or found.message_count:
                        (channel.queue_purge if kind == "purge" else channel.queue_delete)(name)
                        wiped.append(name)
        if wiped:
            self.history.note(f"{kind} on {broker.virtual_host}: {wiped}")
        return bool(wiped)


def _large_image(cloud, properties):
    image_id = add_image(cloud.admin)
    add_properties(cloud, image_id, [f"note{number}" for number in range(properties)])
    return image_id


def _queues(cloud):
    """By a daemon whose account opens their bus. AMQP cannot list queues, so those of replies are not among them."""
    names = [path.name for path in (cloud.dir / "pids").iterdir()]

    def of(topic, kind):
        return [topic, *(f"{topic}.{name}" for name in names if name.startswith(kind))]

    cells = cloud.cell_of_host()
    queues = {
        cell: [*of(interface.CELL, cell), *of(interface.REPORTS, cell), *of(interface.UPWARD, "conductor")]
        for cell in sorted(set(cells.values()))
    }
    for service in _services(cloud):
        queues[cells[service["host"]]].append(interface.host_topic(service["id"]))
    return queues | {"api": [*of(interface.CONDUCTOR, "conductor"), *of(interface.SCHEDULER, "scheduler")]}


def _services(cloud):
    return cloud.admin.compute.read("/os-services?binary=nova-compute")["services"]


class PowerCuts:
    """A host loses power. The operator forces it down, evacuates most of its servers, and later brings it back."""

    # What these incidents need in the cloud's configuration, and in each server's metadata.
    CONFIG, METADATA = "", None

    def __init__(self, cloud, history, rng):
        self.cloud, self.history, self.rng = cloud, history, rng
        self.service_ids = {service["host"]: service["id"] for service in _services(cloud)}
        self.provider_ids = cloud.providers()

    def run(self, ended):
        pause = self.rng.uniform(5, 10)
        while not ended.wait(pause):
            self._cut(self.rng.choice([*self.cloud.hosts.values()]), ended)
            pause = self.rng.uniform(20, 50)

    def _cut(self, host, ended):
        admin, service = self.cloud.admin, f"/os-services/{self.service_ids[host.name]}"
        self.history.power_back_at[host.name] = math.inf
        with host.switched("off"):
            self.history.note_fault("power cut", host.name)
            self._note_lodgers(host)
            until(lambda: not hosts.running(host))
            self._insist(admin.compute, "PUT", service, {"forced_down": True})
            self._evacuate(host, ended)
            # Forced-down is the operator's word that nothing runs there, so it is taken back first.
            self._insist(admin.compute, "PUT", service, {"forced_down": False})
            self._note_lodgers(host)
        self.history.last_fault_at = self.history.power_back_at[host.name] = time.monotonic()
        self.history.note(f"{host.name} has power again")

    def _evacuate(self, host, ended):
        admin = self.cloud.admin
        self._note_lodgers(host)
        for server in self._insist(admin.compute, "GET", f"/servers?all_tenants=1&host={host.name}")["servers"]:
            if self.rng.random() < 0.8:
                # From 2.95 on, a server arrives stopped.
                path, version = f"/servers/{server['id']}/action", self.rng.choice(["2.94", "2.95"])
                self.history.attempt(admin.compute, "POST", path, {"evacuate": {}}, version=version)
        # An evacuation that has not begun when its host returns is called off.
        patience = time.monotonic() + self.rng.choice([5, 30, 30])
        while not ended.wait(1) and time.monotonic() < patience and self._is_evacuating():
            pass
        ended.wait(self.rng.uniform(0, 5))

    def _is_evacuating(self):
        moves = self._insist(self.cloud.admin.compute, "GET", "/os-migrations?migration_type=evacuation")["migrations"]
        return any(move["status"] not in ENDED for move in moves)

    def _note_lodgers(self, host):
        path = f"/resource_providers/{self.provider_ids[host.name]}/allocations"
        self.history.powered_off.update(host.guests())
        self.history.powered_off.update(self._insist(self.cloud.admin.placement, "GET", path)["allocations"])

    def _insist(self, *request):
        return until(lambda: self.history.attempt(*request), interval=0.3).json()
