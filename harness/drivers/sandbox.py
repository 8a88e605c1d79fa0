"""A sandbox for each driver: a private hypervisor, and ways to change it without the driver's knowledge."""

import contextlib
import hashlib
import json
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

import msgspec

from harness import until
from wharfinger.common.config import loading
from wharfinger.common.config.plugin_loading import load_plugin
from wharfinger.common.model import Flavor, GuestSpec, Image, Node, Vif
from wharfinger.drivers.base import Driver, DriverContext, Guest, GuestRef, HypervisorUnavailable
from wharfinger.drivers.fake.machine import Machine

# Configuration options, by section.
Options = dict[str, dict[str, Any]]

BOOT_TIMEOUT = 400
FLAVOR = Flavor(id="1", name="tiny", vcpus=1, memory_mb=256, root_gb=1)
replace = msgspec.structs.replace


def new_id() -> str:
    return str(uuid.uuid4())


def new_guest() -> GuestRef:
    claim_id = new_id()
    return GuestRef(server_id=new_id(), claim_id=claim_id, disks_id=claim_id)


def vif(mac: str = "fa:16:3e:00:00:01", **fields: Any) -> Vif:
    return Vif(port_id=new_id(), mac=mac, network_id=new_id(), network_name="private", vif_type="ovs", **fields)


class Images:
    """An ImageSource. An image's data is bytes, or a function that yields chunks."""

    def __init__(self) -> None:
        self.data: dict[str, bytes | Callable[[], Iterable[bytes]]] = {}
        self.formats: dict[str, str | None] = {}
        self.downloads: list[str] = []

    def add(self, data: bytes, disk_format: str = "raw") -> Image:
        digest = hashlib.sha512(data).hexdigest()
        image = Image(id=new_id(), disk_format=disk_format, size=len(data), hash_algorithm="sha512", hash_value=digest)
        self.data[image.id] = data
        return image

    def download(self, image_id: str) -> Iterator[bytes]:
        self.downloads.append(image_id)
        data = self.data[image_id]
        yield from data() if callable(data) else [data]

    def upload(self, image_id: str, data: Iterable[bytes], disk_format: str | None = None) -> None:
        if image_id not in self.data:
            self.data[image_id], self.formats[image_id] = b"".join(data), disk_format

    def receipt(self, image_id: str) -> str:
        return image_id

    def size_of(self, image_id: str, receipt: str | None = None) -> int | None:
        return sum(map(len, self.download(image_id))) if image_id in self.data else None

    def offer_location(self, image_id: str, url: str, disk_format: str) -> None:
        """It has no store that a URL could name, so the image stays without data."""

    def uploaded(self, image_id: str) -> Image:
        """As the image service would describe it."""
        data = self.data[image_id]
        assert isinstance(data, bytes)
        copy = self.add(data, self.formats[image_id] or "raw")
        return replace(copy, properties={"instance_uuid": new_id()})


class Sandbox:
    """One host. A driver's sandbox adds these, as far as its abilities call for them:

    - `failing_spawns()`, `hypervisor_away()` and `foreign_guest(server_id)`: contexts in which that is so
    - `cut_power()`: the host goes down under its guests, and boots
    - `neighbour(shared=...)`: a context that gives another host, with the same `images` and perhaps the same storage
    - `write(guest, mark)` and `read(guest)`: up to 64 bytes on a stopped guest's root disk. A new one reads as b""
    - `devices(guest)`: the IDs of the ports that a running guest has, and the size in GB of each of its volumes
    """

    name: str
    driver: Driver
    # Names of the pytest markers that this sandbox's tests get.
    marks: tuple[str, ...] = ()
    has_console = True
    caches_images = True
    # Where the contract suite interrupts each call, as fractions of its length.
    interruptions: tuple[float, ...] = (0.5,)
    further_interruptions = (0.2, 0.7, 0.9)

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.host_id = new_id()
        self.images = Images()
        self.blank_image = self.images.add(bytes(2**20))
        self._callbacks: dict[str, Any] = {}

    def __enter__(self) -> Self:
        self.restart_daemon()
        return self

    def __exit__(self, *error: object) -> None:
        self.driver.close()

    def options(self) -> Options:
        return {}

    def make_driver(self, **sections: Mapping[str, object]) -> Any:
        options: Options = {"DEFAULT": {"host": "host1", "state_path": self.folder / "state"}}
        for section, values in [*self.options().items(), *sections.items()]:
            options.setdefault(section, {}).update(values)
        lines = []
        for section, values in options.items():
            lines += [f"[{section}]", *(f"{name} = {value}" for name, value in values.items())]
        path = self.folder / "compute.conf"
        path.write_text("\n".join(lines))
        driver = load_plugin("wharfinger.drivers", self.name, "compute_driver")
        conf = loading.load("wharfinger-compute", ["--config-file", str(path)], driver.register)
        return driver(DriverContext(conf=conf, host_id=self.host_id, images=self.images, **self._callbacks))

    @contextlib.contextmanager
    def hearing(self, **callbacks: Any) -> Iterator[None]:
        """Restart the driver with these callbacks in its context."""
        self._callbacks = callbacks
        try:
            self.restart_daemon()
            yield
        finally:
            self._callbacks = {}
            self.restart_daemon()

    def restart_daemon(self) -> None:
        if hasattr(self, "driver"):
            self.driver.close()
        self.driver = self.make_driver()
        self.node_id = until(self.answers)[0].id

    def answers(self) -> Sequence[Node] | None:
        with contextlib.suppress(HypervisorUnavailable):
            return self.driver.nodes()
        return None

    def spec(self, **fields: Any) -> GuestSpec:
        """By default, of a guest that has nothing to boot."""
        usual: dict[str, Any] = {
            "name": "vm",
            "hostname": "vm",
            "project_id": "p",
            "flavor": FLAVOR,
            "image": self.blank_image,
        }
        return GuestSpec(**usual | fields)

    def bootable_spec(self, **fields: Any) -> GuestSpec:
        return self.spec(**fields)

    def spawn(self, spec: GuestSpec | None = None, guest: GuestRef | None = None) -> GuestRef:
        guest = guest or new_guest()
        self.driver.spawn(guest, self.node_for(guest), spec or self.spec())
        return guest

    def node_for(self, guest: GuestRef) -> str:
        return self.node_id

    def listed(self, guest: GuestRef) -> Guest | None:
        return next((each for each in self.driver.guests() if each.server_id == guest.server_id), None)

    def wait_for_boot(self, guest: GuestRef, count: int = 1) -> str:
        def booted() -> str:
            console = self.driver.console_log(guest, 2**20)
            assert console.count(f"GUEST-READY {guest.server_id}") >= count, console
            return console

        return until(booted, BOOT_TIMEOUT, interval=0.2)

    def destroy_all(self) -> None:
        for guest in self.driver.guests():
            if guest.claim_id:
                self.driver.destroy(GuestRef(server_id=guest.server_id, claim_id=guest.claim_id), shared_disks=True)

    def traces(self, guest: GuestRef) -> list[object]:
        """Everything on the host that belongs to a server, found without using the driver."""
        return list(self.folder.rglob(f"*{guest.server_id}*"))


class FakeSandbox(Sandbox):
    name = "fake"
    interruptions = tuple(share / 20 for share in range(20))

    def __init__(self, folder: Path, shares_with: "FakeSandbox | None" = None) -> None:
        super().__init__(folder)
        self.instances: Path = shares_with.instances if shares_with else folder / "instances"

    def options(self) -> Options:
        return {"DEFAULT": {"instances_path": self.instances}}

    @contextlib.contextmanager
    def neighbour(self, *, shared: bool) -> Iterator["FakeSandbox"]:
        folder = self.folder.with_name(new_id())
        folder.mkdir()
        other = FakeSandbox(folder, self if shared else None)
        other.images = self.images
        with other:
            yield other

    def write(self, guest: GuestRef, mark: bytes) -> None:
        self._disks(guest).write_bytes(b"Marked " + mark)

    def read(self, guest: GuestRef) -> bytes:
        return self._disks(guest).read_bytes().partition(b"Marked ")[2]

    def devices(self, guest: GuestRef) -> tuple[set[str], Mapping[str, float]]:
        found = Machine(self.folder / "state" / "fake").find(guest.server_id, guest.claim_id)
        assert found
        return set(found.ports), found.volumes

    def _disks(self, guest: GuestRef) -> Path:
        return self.instances / f"{guest.server_id}_{guest.disks_id}"

    @contextlib.contextmanager
    def _file(self, name: str, text: str = "") -> Iterator[None]:
        path = self.folder / "state" / "fake" / name
        path.write_text(text)
        try:
            yield
        finally:
            path.unlink()

    def failing_spawns(self) -> AbstractContextManager[None]:
        return self._file("fail/spawn")

    def hypervisor_away(self) -> AbstractContextManager[None]:
        return self._file("off")

    def foreign_guest(self, server_id: str) -> AbstractContextManager[None]:
        return self._file(f"guests/{server_id}.json", json.dumps({"running": True}))

    def cut_power(self) -> None:
        with self.hypervisor_away():
            self.answers()
        self.restart_daemon()
