"""Runs all the simulated hosts of a cell in one process, on one thread."""

import contextlib
import gc
import multiprocessing
import os
import select
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

from bench.scale.hosts import Host
from bench.scale.shared_bus import SharedBus
from wharfinger.common.bus.interface import host_topic
from wharfinger.common.protocol.messages import Report
from wharfinger.common.service.signals import die_with_parent


class HostProcess:
    """The hosts tick in rotation, so each sends a heartbeat and checks its guests once in `heartbeat` seconds."""

    def __init__(self, url: str, numbers: Sequence[int], heartbeat: float) -> None:
        self._url = url
        self._runnable: dict[Host, None] = {}
        self._hosts = [Host(number, self._runnable.setdefault) for number in numbers]
        self._tick_interval = heartbeat / len(self._hosts)
        self._ticks = 0
        self._tick_at: float | None = None
        self._bus = SharedBus(url)
        for host in self._hosts:
            self._bus.declare(host_topic(host.id))

    def enrolments(self) -> list[tuple[str, str, str]]:
        """Each host's name, ID and public key."""
        return [(host.name, host.id, host.signer.public_key) for host in self._hosts]

    def start(self) -> None:
        """Start or restart every host's agent at once."""
        self._bus.close()
        self._bus = SharedBus(self._url)
        for host in self._hosts:
            host.inbox.clear()
        for host in self._hosts:
            host.start(self._bus)
            self._handle_inboxes()
        self._tick_at = time.monotonic()

    def pause_heartbeats(self) -> None:
        """Send no heartbeats until `add_guests` is called."""
        self._tick_at = None

    def add_guests(self, template: Report, count: int) -> None:
        for host in self._hosts:
            host.add_guests(template, count)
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
                self._tick_at += self._tick_interval
                self._ticks += 1
                self._hosts[self._ticks % len(self._hosts)].agent.tick()
            self._handle_inboxes()

    def _handle_inboxes(self) -> None:
        while self._runnable:
            host, _ = self._runnable.popitem()
            items, host.inbox = host.inbox, []
            host.agent.handle(items)


class HostProcesses:
    def __init__(self) -> None:
        self.pids: list[int] = []
        self.pipes: list[Connection] = []

    def call_all(self, command: str, *arguments: object) -> list[Any]:
        """Call the method of that name on every HostProcess, and return what each returns."""
        for pipe in self.pipes:
            pipe.send((command, arguments))
        return [pipe.recv() for pipe in self.pipes]


@contextlib.contextmanager
def running(urls: Sequence[str], hosts: int, heartbeat: float) -> Iterator[HostProcesses]:
    """Fork a process for each bus, so call this before starting any thread. The hosts get queues, but do not start."""
    processes, context = HostProcesses(), multiprocessing.get_context("fork")
    with contextlib.ExitStack() as stack:
        for index, url in enumerate(urls):
            parent_end, child_end = context.Pipe()
            numbers = range(index + 1, hosts + 1, len(urls))
            process = context.Process(target=_main, args=(os.getpid(), child_end, url, numbers, heartbeat))
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            child_end.close()
            assert process.pid
            processes.pids.append(process.pid)
            processes.pipes.append(parent_end)
        processes.call_all("pause_heartbeats")
        yield processes


def _main(parent: int, commands: Connection, url: str, numbers: Sequence[int], heartbeat: float) -> None:
    die_with_parent(parent)
    HostProcess(url, numbers, heartbeat).serve(commands)
