"""A cloud's layout: driver, hosts, cells and ports. The first run chooses it, and later runs on the folder reuse it."""

import itertools
from typing import Any

import msgspec

from wharfinger.common.errors import SetupError

ADDRESS = "127.0.0.1"
TOP_BUS = "top"
DEFAULT_PORT = 18770
DEFAULT_HOSTS = 2
FIXED_PORTS = 20
# Offsets from --port.
HTTP_PORTS = {
    "identity": 0,
    "api": 1,
    "placement": 2,
    "image": 3,
    "network": 4,
    "metadata": 5,
    "console": 6,
    "volume": 7,
    "images": 8,
}
BUILT_IN_SERVICES = ("identity", "image", "network", "volume")
BACKEND_PORTS = {"mariadb": 10, "rabbitmq": 11, "epmd": 12, "erlang": 13}


class Flags(msgspec.Struct, frozen=True, kw_only=True):
    """What the command line asks for. None leaves the choice to the folder, or to the default."""

    port: int | None = None
    hosts: int | None = None
    cells: int | None = None
    driver: str | None = None
    ironic_url: str | None = None
    shared_storage: bool | None = None
    distributed: bool | None = None
    replicas: int | None = None


class Host(msgspec.Struct, frozen=True):
    """A compute host. Its name also names its daemon, node, folder and accounts."""

    name: str
    cell: str


class Layout(msgspec.Struct, frozen=True, kw_only=True):
    driver: str
    ironic_url: str | None = None
    port: int = DEFAULT_PORT
    cells: tuple[str, ...]
    hosts: tuple[Host, ...]
    shared_storage: bool = False
    distributed: bool = False
    replicas: int = 1

    def __post_init__(self) -> None:
        if not self.cells or any(host.cell not in self.cells for host in self.hosts):
            raise ValueError("it must list at least one cell, and the cell of every host")
        if len({*self.host_names, *self.cells}) < len(self.hosts) + len(self.cells):
            raise ValueError("two of its hosts or cells have the same name")

    @property
    def host_names(self) -> list[str]:
        return [host.name for host in self.hosts]

    @property
    def fixed_ports(self) -> dict[str, int]:
        offsets = HTTP_PORTS | BACKEND_PORTS if self.distributed else HTTP_PORTS
        return {name: self.port + offset for name, offset in offsets.items()}

    def copies(self, name: str) -> list[str]:
        """The names of an active-active daemon's replicas. The first keeps the plain name."""
        return [name, *(f"{name}-{number}" for number in range(2, self.replicas + 1))]


def first_layout(flags: Flags, driver: str) -> Layout:
    cells = _numbered_cells(flags.cells or 1)
    count = flags.hosts or max(1 if driver == "ironic" else DEFAULT_HOSTS, len(cells))
    return _apply(flags, Layout(driver=driver, cells=cells, hosts=_add_hosts((), cells, count)))


def stored_layout(stored: dict[str, Any]) -> Layout:
    """The layout in a folder's file. Raises msgspec.ValidationError if it is not valid."""
    hosts, cells = stored.get("hosts"), stored.get("cells")
    if isinstance(hosts, int) and isinstance(cells, int) and cells > 0:
        # Release 0.1.0 stored only the two counts.
        names = _numbered_cells(cells)
        stored = stored | msgspec.to_builtins({"cells": names, "hosts": _add_hosts((), names, hosts)})
    return msgspec.convert(stored, Layout)


def next_layout(flags: Flags, old: Layout) -> Layout:
    """The port, the replicas and ironic's URL may change, and hosts may be added. Other changes would strand data."""
    count = flags.hosts or len(old.hosts)
    new = _apply(flags, msgspec.structs.replace(old, hosts=_add_hosts(old.hosts, old.cells, count)))
    conflicts = {
        f"--driver {old.driver}": new.driver != old.driver,
        f"--cells {len(old.cells)}": flags.cells not in (None, len(old.cells)),
        f"--hosts {len(old.hosts)}": count < len(old.hosts),
        "no --shared-storage": new.shared_storage != old.shared_storage,
        "no --distributed": new.distributed != old.distributed,
    }
    if made_with := [flag for flag, conflicting in conflicts.items() if conflicting]:
        raise SetupError(
            f"The cloud in this folder was made with {' and '.join(made_with)}. "
            "Give no flag to reuse it, or choose another --dir."
        )
    return new


def _numbered_cells(count: int) -> tuple[str, ...]:
    return tuple(f"cell{number}" for number in range(1, count + 1))


def _add_hosts(hosts: tuple[Host, ...], cells: tuple[str, ...], count: int) -> tuple[Host, ...]:
    """Add hosts until there are `count`. They get the first free names of host1, host2..., and the cells in turn."""
    taken = {host.name for host in hosts}
    free = (name for number in itertools.count(1) if (name := f"host{number}") not in taken)
    return (*hosts, *(Host(next(free), cells[index % len(cells)]) for index in range(len(hosts), count)))


def _apply(flags: Flags, base: Layout) -> Layout:
    """Apply the flags other than the counts of hosts and cells."""
    chosen = msgspec.structs.asdict(msgspec.structs.replace(flags, hosts=None, cells=None))
    given = {name: value for name, value in chosen.items() if value is not None}
    layout = msgspec.structs.replace(base, **given)
    if flags.replicas is not None and not layout.distributed:
        raise SetupError("--replicas needs --distributed.")
    if (layout.driver == "ironic") != bool(layout.ironic_url):
        raise SetupError("--driver ironic and --ironic-url must be given together.")
    return layout
