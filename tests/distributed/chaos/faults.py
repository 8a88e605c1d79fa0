"""Blows to the control plane, and power cuts to hosts."""

import contextlib
import itertools
import socket
import time

import amqp
import sqlalchemy as sa

from tests.distributed.chaos import hosts
from tests.distributed.chaos.checks import ENDED
from tests.support import until
from tests.support.cloud import START_TIMEOUT
from wharfinger.common import bus

BACKENDS = ("mariadb", "rabbitmq")
STEPS = ["spawn", "destroy", "send", "receive", "listen", "live", "snapshot", "start", "stop"]


class Blows:
    def __init__(self, cloud, ledger, dice):
        self.cloud, self.ledger, self.dice = cloud, ledger, dice
        self.processes = sorted(path.name for path in (cloud.dir / "pids").iterdir())
        self.queues = _queues(cloud)

    def run(self, seconds):
        """The first round, which has each kind of blow, is finished however long that takes."""
        deadline = time.monotonic() + seconds
        first = [
            ("kill", self._some("conductor", "scheduler")),
            ("kill", self._some("conductor", "api", "cell")),
            ("kill", self._some("host", "services", "placement")),
            ("kill", ["mariadb"]),
            ("kill", ["rabbitmq"]),
            ("purge", self.queues),
            ("delete", self.queues),
        ]
        later = itertools.takewhile(lambda _: time.monotonic() < deadline, iter(self._draw, None))
        for kind, victims in itertools.chain(self.dice.sample(first, len(first)), later):
            time.sleep(self.dice.uniform(2, 6))
            # However fast the cloud is, the blow finds some steps unfinished.
            with contextlib.ExitStack() as held:
                for step in self.dice.sample(STEPS, 4):
                    held.enter_context(self.dice.choice([*self.cloud.hosts.values()]).switched(f"hold/{step}"))
                time.sleep(1)
                (self._kill if kind == "kill" else self._wipe)(kind, victims)

    def await_backends(self):
        """A killed broker or database is a fault until it has started again, which is not in our hands."""

        def are_back():
            for name in BACKENDS:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", self.cloud.ports[name])):
                        self.ledger.last_fault_at = time.monotonic()
                        return False
            return True

        until(are_back, START_TIMEOUT, interval=0.2)

    def _some(self, *kinds):
        return [self.dice.choice([name for name in self.processes if name.startswith(kind)]) for kind in kinds]

    def _draw(self):
        dice, kind = self.dice, self.dice.choice(["conductor", "scheduler", "api", "cell", "host"])
        blows = [
            (8, "kill", dice.sample(self.processes, dice.randint(1, 4))),
            (4, "kill", [name for name in self.processes if name.startswith(kind)]),
            (2, "kill", ["mariadb"]),
            (1, "kill", ["rabbitmq"]),
            (0.5, "kill", self.processes),
            (1, "purge", self.queues),
            (3, "delete", self.queues),
        ]
        return dice.choices(blows, [weight for weight, *_ in blows])[0][1:]

    def _kill(self, kind, names):
        for name in names:
            self.cloud.kill(name)
            self.ledger.note_fault(f"{kind} {name if name in BACKENDS else 'daemon'}", name)

    def _wipe(self, kind, queues):
        for account, names in queues.items():
            until(lambda account=account, names=names: self._wipe_bus(kind, account, names), START_TIMEOUT, 0.5)
        self.ledger.note_fault(f"{kind} queues")

    def _wipe_bus(self, kind, account, names):
        """False until a broker that was killed is back, and has some of these queues again."""
        url = sa.make_url(self.cloud.config(account)["DEFAULT"]["transport_url"])
        broker = amqp.Connection(f"{url.host}:{url.port}", url.username, url.password, virtual_host=url.database)
        wiped = []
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
            self.ledger.note(f"{kind} on {url.database}: {wiped}")
        return bool(wiped)


def _queues(cloud):
    """By a daemon whose account opens their bus. AMQP cannot list queues, so those of replies are not among them."""
    names = [path.name for path in (cloud.dir / "pids").iterdir()]

    def of(topic, kind):
        return [topic, *(f"{topic}.{name}" for name in names if name.startswith(kind))]

    cells = cloud.cell_of_host()
    queues = {cell: [*of(bus.CELL, cell), *of(bus.UPWARD, "conductor")] for cell in sorted(set(cells.values()))}
    for service in _services(cloud):
        queues[cells[service["host"]]].append(bus.host_topic(service["id"]))
    return queues | {"api": [*of(bus.CONDUCTOR, "conductor"), *of(bus.SCHEDULER, "scheduler")]}


def _services(cloud):
    return cloud.admin.compute.read("/os-services")["services"]


class PowerCuts:
    """A host loses power. The operator forces it down, evacuates most of its servers, and later brings it back."""

    def __init__(self, cloud, ledger, dice):
        self.cloud, self.ledger, self.dice = cloud, ledger, dice
        self.service_ids = {service["host"]: service["id"] for service in _services(cloud)}
        self.provider_ids = cloud.providers()

    def run(self, ended):
        pause = self.dice.uniform(5, 10)
        while not ended.wait(pause):
            self._cut(self.dice.choice([*self.cloud.hosts.values()]), ended)
            pause = self.dice.uniform(20, 50)

    def _cut(self, host, ended):
        admin, service = self.cloud.admin, f"/os-services/{self.service_ids[host.name]}"
        with host.switched("off"):
            self.ledger.note_fault("power cut", host.name)
            self._note_lodgers(host)
            until(lambda: not hosts.running(host))
            self._insist(admin.compute, "PUT", service, {"forced_down": True})
            self._note_lodgers(host)
            for server in self._insist(admin.compute, "GET", f"/servers?all_tenants=1&host={host.name}")["servers"]:
                if self.dice.random() < 0.8:
                    # From 2.95 on, a server arrives stopped.
                    path, version = f"/servers/{server['id']}/action", self.dice.choice(["2.94", "2.95"])
                    self.ledger.attempt(admin.compute, "POST", path, {"evacuate": {}}, version=version)
            # An evacuation that has not begun when its host returns is called off.
            patience = time.monotonic() + self.dice.choice([5, 30, 30])
            while not ended.wait(1) and time.monotonic() < patience and self._is_evacuating():
                pass
            ended.wait(self.dice.uniform(0, 5))
            # Forced-down is the operator's word that nothing runs there, so it is taken back first.
            self._insist(admin.compute, "PUT", service, {"forced_down": False})
            self._note_lodgers(host)
        self.ledger.last_fault_at = time.monotonic()
        self.ledger.note(f"{host.name} has power again")

    def _is_evacuating(self):
        moves = self._insist(self.cloud.admin.compute, "GET", "/os-migrations?migration_type=evacuation")["migrations"]
        return any(move["status"] not in ENDED for move in moves)

    def _note_lodgers(self, host):
        path = f"/resource_providers/{self.provider_ids[host.name]}/allocations"
        self.ledger.powered_off.update(host.guests())
        self.ledger.powered_off.update(self._insist(self.cloud.admin.placement, "GET", path)["allocations"])

    def _insist(self, *request):
        return until(lambda: self.ledger.attempt(*request), interval=0.3).json()
