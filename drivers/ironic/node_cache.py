"""A cache of the nodes in this daemon's conductor group and shard, updated by listings and by reads of single nodes."""

import itertools
import math
import threading
import time

from oslo_config import cfg

from wharfinger.drivers.base import HostImpaired, HypervisorUnavailable
from wharfinger.drivers.ironic.api import Api
from wharfinger.drivers.ironic.machine import Machine


class NodeCache:
    def __init__(self, api: Api, conf: cfg.ConfigOpts) -> None:
        self._api = api
        self._interval: int = conf.ironic.list_interval
        group = conf.ironic.conductor_group
        # Ironic keeps the names of groups in lower case.
        scope = {"conductor_group": group and group.lower(), "shard": conf.ironic.shard or None}
        self._scope = {field: value for field, value in scope.items() if value is not None}
        self._listing = threading.Lock()
        self._expires = -math.inf
        self._listed: dict[str, Machine | None] = {}
        # Each read gets a sequence number when it starts. Of two overlapping reads, the later one has seen all our
        # earlier changes.
        self._lock = threading.Lock()
        self._tickets = itertools.count()
        self._refreshed: dict[str, tuple[int, Machine | None]] = {}

    def machines(self) -> list[Machine]:
        with self._listing:
            try:
                if time.monotonic() >= self._expires:
                    self._list()
            except HypervisorUnavailable as error:
                # Nodes keep running without ironic, so its outage must not make them look dead.
                raise HostImpaired(str(error)) from error
            with self._lock:
                known = self._listed | {node_id: machine for node_id, (_, machine) in self._refreshed.items()}
        return [machine for _, machine in sorted(known.items()) if machine and self._is_mine(machine)]

    def refresh(self, node_id: str) -> Machine | None:
        """The node as it is now, even if it has left for another shard."""
        ticket = self._ticket()
        try:
            machine = self._api.machine(node_id)
        except HypervisorUnavailable:
            self.expire()
            raise
        with self._lock:
            if ticket > self._refreshed.get(node_id, (-1, None))[0]:
                self._refreshed[node_id] = ticket, machine
        return machine

    def expire(self) -> None:
        self._expires = -math.inf

    def _list(self) -> None:
        ticket = self._ticket()
        self._listed = {machine.uuid: machine for machine in self._api.machines(**self._scope)}
        self._expires = time.monotonic() + self._interval
        with self._lock:
            self._refreshed = {node_id: look for node_id, look in self._refreshed.items() if look[0] > ticket}

    def _ticket(self) -> int:
        with self._lock:
            return next(self._tickets)

    def _is_mine(self, machine: Machine) -> bool:
        return all((getattr(machine, field) or "") == value for field, value in self._scope.items())
