"""A test bed for each driver: its hypervisor, and the things that can happen to that behind the driver's back."""

import contextlib
import hashlib
import json
import uuid

import msgspec

from harness import until
from wharfinger.common.config import loading
from wharfinger.common.config.plugin_loading import load_plugin
from wharfinger.common.model import Flavor, GuestSpec, Image, Vif
from wharfinger.drivers.base import DriverContext, GuestRef, HypervisorUnavailable
from wharfinger.drivers.fake.machine import Machine

BOOT_TIMEOUT = 400
FLAVOR = Flavor(id="1", name="tiny", vcpus=1, memory_mb=256, root_gb=1)
replace = msgspec.structs.replace


def new_id():
    return str(uuid.uuid4())


def new_guest():
    claim_id = new_id()
    return GuestRef(server_id=new_id(), claim_id=claim_id, disks_id=claim_id)


def vif(mac="fa:16:3e:00:00:01", **fields):
    return Vif(port_id=new_id(), mac=mac, network_id=new_id(), network_name="private", vif_type="ovs", **fields)


class Images:
    """An ImageSource. An image's data is bytes, or a function that yields chunks."""

    def __init__(self):
        self.data = {}
        self.formats = {}
        self.downloads = []

    def add(self, data, disk_format="raw"):
        checksum = {"hash_algorithm": "sha512", "hash_value": hashlib.sha512(data).hexdigest()}
        image = Image(id=new_id(), disk_format=disk_format, size=len(data), **checksum)
        self.data[image.id] = data
        return image

    def download(self, image_id):
        self.downloads.append(image_id)
        data = self.data[image_id]
        yield from data() if callable(data) else [data]

    def upload(self, image_id, data, disk_format=None):
        if image_id not in self.data:
            self.data[image_id], self.formats[image_id] = b"".join(data), disk_format

    def uploaded(self, image_id):
        """As the image service would describe it."""
        copy = self.add(self.data[image_id], self.formats[image_id] or "raw")
        return replace(copy, properties={"instance_uuid": new_id()})


class Bed:
    """One host. A driver's bed adds these, as far as its abilities call for them:

    - `failing_spawns()`, `hypervisor_away()` and `foreign_guest(server_id)`: contexts in which that is so
    - `cut_power()`: the host goes down under its guests, and boots
    - `neighbour(shared=...)`: a context that gives another host, with the same `images` and perhaps the same storage
    - `write(guest, mark)` and `read(guest)`: up to 64 bytes on a stopped guest's root disk. A new one reads as b""
    - `devices(guest)`: the IDs of the ports that a running guest has, and the size in GB of each of its volumes
    """

    name = None
    # Names of the pytest markers that this bed's tests get.
    marks = ()
    has_console = True
    # Where the contract suite interrupts each call, as shares of its length.
    interruptions = (0.5,)
    further_interruptions = (0.2, 0.7, 0.9)

    def __init__(self, folder):
        self.folder = folder
        self.host_id = new_id()
        self.images = Images()
        self.blank_image = self.images.add(bytes(2**20))
        self.driver = None
        self._callbacks = {}

    def __enter__(self):
        self.restart_daemon()
        return self

    def __exit__(self, *error):
        self.driver.close()

    def options(self):
        return {}

    def make_driver(self, **sections):
        options = {"DEFAULT": {"host": "host1", "state_path": self.folder / "state"}}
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
    def hearing(self, **callbacks):
        """With a daemon that gives its driver these."""
        self._callbacks = callbacks
        try:
            self.restart_daemon()
            yield
        finally:
            self._callbacks = {}
            self.restart_daemon()

    def restart_daemon(self):
        if self.driver:
            self.driver.close()
        self.driver = self.make_driver()
        self.node_id = until(self.answers)[0].id

    def answers(self):
        with contextlib.suppress(HypervisorUnavailable):
            return self.driver.nodes()
        return None

    def spec(self, **fields):
        """By default, of a guest that has nothing to boot."""
        usual = {"name": "vm", "hostname": "vm", "project_id": "p", "flavor": FLAVOR, "image": self.blank_image}
        return GuestSpec(**usual | fields)

    def bootable_spec(self, **fields):
        return self.spec(**fields)

    def spawn(self, spec=None, guest=None):
        guest = guest or new_guest()
        self.driver.spawn(guest, self.node_for(guest), spec or self.spec())
        return guest

    def node_for(self, guest):
        return self.node_id

    def listed(self, guest):
        return next((each for each in self.driver.guests() if each.server_id == guest.server_id), None)

    def wait_for_boot(self, guest, count=1):
        def booted():
            console = self.driver.console_log(guest, 2**20)
            assert console.count(f"GUEST-READY {guest.server_id}") >= count, console
            return console

        return until(booted, BOOT_TIMEOUT, interval=0.2)

    def destroy_all(self):
        for guest in self.driver.guests():
            if guest.claim_id:
                self.driver.destroy(GuestRef(server_id=guest.server_id, claim_id=guest.claim_id), shared_disks=True)

    def traces(self, guest):
        """Whatever the host has of a server, found without asking the driver."""
        return list(self.folder.rglob(f"*{guest.server_id}*"))


class FakeBed(Bed):
    name = "fake"
    interruptions = tuple(share / 20 for share in range(20))

    def __init__(self, folder, shares_with=None):
        super().__init__(folder)
        self.instances = shares_with.instances if shares_with else folder / "instances"

    def options(self):
        return {"DEFAULT": {"instances_path": self.instances}}

    @contextlib.contextmanager
    def neighbour(self, *, shared):
        folder = self.folder.with_name(new_id())
        folder.mkdir()
        other = FakeBed(folder, self if shared else None)
        other.images = self.images
        with other:
            yield other

    def write(self, guest, mark):
        self._disks(guest).write_bytes(b"Marked " + mark)

    def read(self, guest):
        return self._disks(guest).read_bytes().partition(b"Marked ")[2]

    def devices(self, guest):
        found = Machine(self.folder / "state" / "fake").find(guest.server_id, guest.claim_id)
        return set(found.ports), found.volumes

    def _disks(self, guest):
        return self.instances / f"{guest.server_id}_{guest.disks_id}"

    @contextlib.contextmanager
    def _file(self, name, text=""):
        path = self.folder / "state" / "fake" / name
        path.write_text(text)
        try:
            yield
        finally:
            path.unlink()

    def failing_spawns(self):
        return self._file("fail/spawn")

    def hypervisor_away(self):
        return self._file("off")

    def foreign_guest(self, server_id):
        return self._file(f"guests/{server_id}.json", json.dumps({"running": True}))

    def cut_power(self):
        with self.hypervisor_away():
            self.answers()
        self.restart_daemon()
