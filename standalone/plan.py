"""The daemons of a cloud, and the least-privilege database and bus accounts of each."""

import dataclasses
import importlib
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

from wharfinger.apidb.schema.grants import ALL_TABLES, GRANTS
from wharfinger.common.bus import host_access, in_process
from wharfinger.common.protocol import signing
from wharfinger.common.service import programs
from wharfinger.common.service.daemon import Daemon
from wharfinger.compute import identity
from wharfinger.standalone import mariadb, rabbitmq
from wharfinger.standalone.folder import Folder
from wharfinger.standalone.layout import ADDRESS, TOP_BUS, Layout

API_DATABASE = "api"
# The database account that grants privileges on single tables, once those exist. No daemon has it.
ADMINISTRATOR = "administrator"
MODULES = {"services": "wharfinger.standalone.services.daemon", **programs.MODULES}


@dataclass(frozen=True)
class Member:
    """One daemon of the cloud."""

    name: str
    # A key of MODULES.
    kind: str
    # The name of its database and bus users, which replicas share.
    account: str
    cell: str | None = None

    @property
    def daemon(self) -> Daemon:
        daemon: Daemon = importlib.import_module(MODULES[self.kind]).DAEMON
        return daemon


@dataclass(frozen=True)
class HostCredentials:
    id: str
    private_key: str = dataclasses.field(repr=False)


def members(layout: Layout) -> list[Member]:
    """The daemons in start order: each comes after the daemons that it sends to while starting."""
    top = ("scheduler", "conductor", "placement", "api")
    return [
        Member("services", "services", "services"),
        *(Member(name, kind, kind) for kind in top for name in layout.copies(kind)),
        Member("images", "images", "images"),
        *(Member(name, "cell", cell, cell) for cell in layout.cells for name in layout.copies(cell)),
        *(Member(host.name, "compute", host.name, host.cell) for host in layout.hosts),
        *(Member(kind, kind, kind) for kind in ("metadata", "console")),
    ]


class Plan:
    def __init__(self, folder: Folder, layout: Layout, ports: Mapping[str, int]) -> None:
        self.folder = folder
        self.layout = layout
        self.ports = ports
        self.members = members(layout)
        self._buses = dict.fromkeys(("api", "scheduler", "conductor"), TOP_BUS)
        self._buses |= {member.account: member.cell for member in self.members if member.cell}
        self._buses |= {conductor_in(cell): cell for cell in layout.cells}
        self.credentials = _host_credentials(folder, layout)
        self.database_accounts = self._database_accounts() if layout.distributed else {}
        self.bus_accounts = self._bus_accounts() if layout.distributed else {}

    def http_url(self, name: str) -> str:
        return f"http://{ADDRESS}:{self.ports[name]}"

    @property
    def catalog(self) -> dict[str, str]:
        return {
            "identity": self.http_url("identity") + "/v3",
            "compute": self.http_url("api") + "/v2.1",
            **{name: self.http_url(name) for name in ("placement", "image", "network")},
            "block-storage": self.http_url("volume") + "/v3",
        }

    def database_url(self, account: str) -> str:
        if self.layout.distributed:
            return self.database_accounts[account].url(self.ports["mariadb"])
        database = API_DATABASE if account in GRANTS else account
        return "sqlite:///" + quote(str(self.folder.data / f"{database}.sqlite"))

    def bus_url(self, account: str) -> str:
        if self.layout.distributed:
            return self.bus_accounts[account].url(self.ports["rabbitmq"])
        host = self.credentials.get(account)
        return f"{in_process.SCHEME}{f'{host_access.user(host.id)}:@' if host else ''}/{self._buses[account]}"

    def _database_accounts(self) -> dict[str, mariadb.Account]:
        grants: dict[str, tuple[str | None, str | None]] = {ADMINISTRATOR: (None, "ALL")}
        grants |= {user: (API_DATABASE, by_table.get(ALL_TABLES)) for user, by_table in GRANTS.items()}
        grants |= {cell: (cell, "ALL") for cell in self.layout.cells}
        passwords = self.folder.passwords(f"mariadb/{user}" for user in grants)
        return {user: mariadb.Account(user, passwords[f"mariadb/{user}"], *grant) for user, grant in grants.items()}

    def _bus_accounts(self) -> dict[str, rabbitmq.Account]:
        passwords = self.folder.passwords(f"rabbitmq/{user}" for user in self._buses)
        accounts = {}
        for name, bus in self._buses.items():
            accounts[name] = account = rabbitmq.Account(name, passwords[f"rabbitmq/{name}"], bus)
            if host := self.credentials.get(name):
                user, permissions = host_access.user(host.id), host_access.permissions(host.id)
                accounts[name] = dataclasses.replace(account, user=user, permissions=permissions)
        return accounts


def _host_credentials(folder: Folder, layout: Layout) -> dict[str, HostCredentials]:
    """By host name. A host that has run keeps its ID."""
    known = {name: identity.read(folder.state_path(name)) for name in layout.host_names}
    keys = folder.passwords((f"key/{name}" for name in known), signing.KEY_BYTES)
    return {
        name: HostCredentials(found.id if found else str(uuid.uuid4()), keys[f"key/{name}"])
        for name, found in known.items()
    }


def monitoring_port(member: str) -> str:
    """The name, among the cloud's ports, of a daemon's /health and /metrics."""
    return f"{member}-monitoring"


def disks_port(host: str) -> str:
    """The name of the port from which the other host of a move fetches a libvirt host's disks."""
    return f"{host}-disks"


def consoles_port(host: str) -> str:
    """The name of the port at which the console proxy reaches a host."""
    return f"{host}-consoles"


def conductor_in(cell: str) -> str:
    """The conductor's account on a cell's bus. It opens nothing else, so a cell that saw it would gain nothing."""
    return f"conductor-{cell}"
