"""Whether a starting cloud can take a server on every host.

The API database still shows the hosts of an earlier run as up, so each daemon must also answer in this one.
"""

import contextlib
import http.client
from collections.abc import Iterator

import sqlalchemy as sa

from wharfinger.apidb.hosts.sites import AWAITS_ACCEPTANCE
from wharfinger.apidb.schema.tables import cells, hosts
from wharfinger.common.bus import interface
from wharfinger.common.bus.host_calls import HostCaller
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol import versioning
from wharfinger.common.protocol.messages import Ping
from wharfinger.standalone.layout import ADDRESS, BUILT_IN_SERVICES
from wharfinger.standalone.plan import Member, Plan, conductor_in

ANSWER_SECONDS = 1.0


class Readiness:
    def __init__(self, plan: Plan, began: float, open_bus: interface.OpenBus, stack: contextlib.ExitStack) -> None:
        self._plan = plan
        self._began = began
        self._database = stack.enter_context(contextlib.closing(Database(plan.database_url("scheduler"))))

        def bus_of(account: str) -> interface.Bus:
            return stack.enter_context(contextlib.closing(open_bus(plan.bus_url(account))))

        self._top_bus = bus_of("conductor")
        self._callers = {cell: HostCaller(bus_of(conductor_in(cell))) for cell in plan.layout.cells}
        self._awaited = list(plan.members)

    def missing(self) -> str | None:
        """The first daemon that is not ready yet."""
        with contextlib.suppress(Unreachable):
            host_ids = self._database.read(self._hosts_up)
            while self._awaited and self._is_ready(self._awaited[0], host_ids.get(self._awaited[0].name)):
                del self._awaited[0]
        return self._awaited[0].name if self._awaited else None

    def _hosts_up(self, connection: sa.Connection) -> dict[str, str]:
        """The IDs of the hosts that are up, by name. A host may have no node: ironic may have none for it yet."""
        current = hosts.c.up, cells.c.heard_at >= self._began, hosts.c.release == versioning.release()
        # The operator needs a running cloud to accept what a host reports.
        working = hosts.c.problem.is_(None) | hosts.c.problem.startswith(AWAITS_ACCEPTANCE)
        query = sa.select(hosts.c.name, hosts.c.id).join(cells).where(*current, working)
        return dict(connection.execute(query).all())

    def _is_ready(self, member: Member, host_id: str | None) -> bool:
        match member.kind:
            case "services":
                return all(self._serves(name) for name in BUILT_IN_SERVICES)
            case "api" | "placement" | "metadata" | "console" | "images":
                return self._serves(member.name)
            case "scheduler" | "conductor":
                topic = interface.SCHEDULER if member.kind == "scheduler" else interface.CONDUCTOR
                own_topic = f"{topic}.{member.name}" if self._plan.layout.replicas > 1 else topic
                return isinstance(self._top_bus.call(own_topic, Ping(), ANSWER_SECONDS), Ping)
            case "compute" if member.cell and member.name not in (*powered_off(self._plan), *cut_off(self._plan)):
                caller = self._callers[member.cell]
                return host_id is not None and isinstance(caller.call(host_id, Ping(), ANSWER_SECONDS), Ping)
        return True

    def _serves(self, name: str) -> bool:
        connection = http.client.HTTPConnection(ADDRESS, self._plan.ports[name], ANSWER_SECONDS)
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
            connection.request("GET", "/")
            return connection.getresponse().status < http.HTTPStatus.INTERNAL_SERVER_ERROR
        return False


def powered_off(plan: Plan) -> Iterator[str]:
    if plan.layout.driver in ("fake", "libvirt"):
        yield from (host for host in plan.layout.host_names if (plan.folder.hosts / host / "off").exists())


def cut_off(plan: Plan) -> Iterator[str]:
    if plan.layout.driver == "fake":
        yield from (host for host in plan.layout.host_names if (plan.folder.hosts / host / "cut").exists())
