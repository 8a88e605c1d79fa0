"""The hosts of a cell, in one process and on one thread."""

import contextlib
import gc
import multiprocessing
import os
import select
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection

from bench.scale.hosts import Host
from bench.scale.wire import SharedBus
from wharfinger.common.bus.interface import host_topic
from wharfinger.common.protocol.messages import Report
from wharfinger.common.service.signals import die_with_parent


class Rack:
    """Its hosts take turns to tick, so each beats and looks at its guests once in `heartbeat` seconds."""

    def __init__(self, url: str, numbers: Sequence[int], heartbeat: float) -> None:
        self._url = url
        self._woken: dict[Host, None] = {}
        self._hosts = [Host(number, self._woken.setdefault) for number in numbers]
        self._pace = heartbeat / len(self._hosts)
        self._turn = 0
        self._tick_at: float | None = None
        self._bus = SharedBus(url)
        for host in self._hosts:
            self._bus.declare(host_topic(host.id))

    def start(self) -> None:
        """Every host's daemon starts, or starts again, at once."""
        self._bus.close()
        self._bus = SharedBus(self._url)
        for host in self._hosts:
            host.inbox.clear()
        for host in self._hosts:
            host.start(self._bus)
            self._work()
        self._tick_at = time.monotonic()

    def hold(self) -> None:
        """No heartbeats until `plant`."""
        self._tick_at = None

    def plant(self, model: Report, count: int) -> None:
        for host in self._hosts:
            host.plant(model, count)
        gc.freeze()
        self._tick_at = time.monotonic()

    def serve(self, commands: Connection) -> None:
        while True:
            idle = None if self._tick_at is None else max(self._tick_at - time.monotonic(), 0)
            readable, _, _ = select.select([commands.fileno(), self._bus.socket.fileno()], [], [], idle)
            if self._bus.socket.fileno() in readable:
                self._bus.receive()
            if commands.fileno() in readable:
                name, arguments = commands.recv()
                commands.send(getattr(self, name)(*arguments))
            if self._tick_at is not None and self._tick_at <= time.monotonic():
                self._tick_at += self._pace
                self._turn += 1
                self._hosts[self._turn % len(self._hosts)].agent.tick()
            self._work()

    def _work(self) -> None:
        while self._woken:
            host, _ = self._woken.popitem()
            items, host.inbox = host.inbox, []
            host.agent.handle(items)


class Racks:
    def __init__(self) -> None:
        self.pids: list[int] = []
        self.pipes: list[Connection] = []

    def tell(self, command: str, *arguments: object) -> None:
        """Have every rack call its method of that name, and wait until all have."""
        for pipe in self.pipes:
            pipe.send((command, arguments))
        for pipe in self.pipes:
            pipe.recv()


@contextlib.contextmanager
def running(urls: Sequence[str], hosts: int, heartbeat: float) -> Iterator[Racks]:
    """A rack on each bus. Their hosts have queues, but have not started. Call it before any thread begins."""
    racks, context = Racks(), multiprocessing.get_context("fork")
    with contextlib.ExitStack() as stack:
        for index, url in enumerate(urls):
            near, far = context.Pipe()
            numbers = range(index + 1, hosts + 1, len(urls))
            process = context.Process(target=_main, args=(os.getpid(), far, url, numbers, heartbeat))
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            far.close()
            assert process.pid
            racks.pids.append(process.pid)
            racks.pipes.append(near)
        racks.tell("hold")
        yield racks


def _main(parent: int, commands: Connection, url: str, numbers: Sequence[int], heartbeat: float) -> None:
    die_with_parent(parent)
    Rack(url, numbers, heartbeat).serve(commands)
