"""A cloud's layout: driver, hosts, cells and ports. The first run chooses it, and later runs on the folder reuse it."""

import msgspec

from wharfinger.common.errors import SetupError

ADDRESS = "127.0.0.1"
TOP_BUS = "top"
DEFAULT_PORT = 18770
DEFAULT_HOSTS = 2
FIXED_PORTS = 20
# Offsets from --port.
HTTP_PORTS = {"identity": 0, "api": 1, "placement": 2, "image": 3, "network": 4, "metadata": 5, "console": 6}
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


class Layout(msgspec.Struct, frozen=True, kw_only=True):
    driver: str
    ironic_url: str | None = None
    port: int = DEFAULT_PORT
    hosts: int = DEFAULT_HOSTS
    cells: int = 1
    shared_storage: bool = False
    distributed: bool = False
    replicas: int = 1

    @property
    def cell_names(self) -> list[str]:
        return [f"cell{number}" for number in range(1, self.cells + 1)]

    @property
    def cell_of_host(self) -> dict[str, str]:
        return {f"host{index + 1}": f"cell{index % self.cells + 1}" for index in range(self.hosts)}

    @property
    def fixed_ports(self) -> dict[str, int]:
        offsets = HTTP_PORTS | BACKEND_PORTS if self.distributed else HTTP_PORTS
        return {name: self.port + offset for name, offset in offsets.items()}

    def copies(self, name: str) -> list[str]:
        """The names of an active-active daemon's replicas. The first keeps the plain name."""
        return [name, *(f"{name}-{number}" for number in range(2, self.replicas + 1))]


def first_layout(flags: Flags, driver: str) -> Layout:
    hosts = 1 if driver == "ironic" else DEFAULT_HOSTS
    return _apply(flags, Layout(driver=driver, hosts=max(hosts, flags.cells or 1)))


def next_layout(flags: Flags, old: Layout) -> Layout:
    """The port, the replicas and ironic's URL may change, and hosts may be added. Other changes would strand data."""
    new = _apply(flags, old)
    conflicts = {
        f"--driver {old.driver}": new.driver != old.driver,
        f"--cells {old.cells}": new.cells != old.cells,
        f"--hosts {old.hosts}": new.hosts < old.hosts,
        "no --shared-storage": new.shared_storage != old.shared_storage,
        "no --distributed": new.distributed != old.distributed,
    }
    if made_with := [flag for flag, conflicting in conflicts.items() if conflicting]:
        raise SetupError(
            f"The cloud in this folder was made with {' and '.join(made_with)}. "
            "Give no flag to reuse it, or choose another --dir."
        )
    return new


def _apply(flags: Flags, base: Layout) -> Layout:
    given = {name: value for name, value in msgspec.structs.asdict(flags).items() if value is not None}
    layout = msgspec.structs.replace(base, **given)
    if flags.replicas is not None and not layout.distributed:
        raise SetupError("--replicas needs --distributed.")
    if (layout.driver == "ironic") != bool(layout.ironic_url):
        raise SetupError("--driver ironic and --ironic-url must be given together.")
    return layout
