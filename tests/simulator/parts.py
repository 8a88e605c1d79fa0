"""Real parts with faults at their edges, and image and network services in memory."""

import msgspec

from wharfinger.clients.image import Found
from wharfinger.clients.neighbour import Refused
from wharfinger.clients.network import Port
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.common.model import Image, Vif
from wharfinger.compute.journal import Journal
from wharfinger.drivers.fake import FakeDriver
from wharfinger.drivers.fake.machine import Machine

# Within what the conductor allows for: twice a lease.
LATEST_EFFECT = 15.0


class FaultyDatabase:
    def __init__(self, world, metadata, *, holds_books=False):
        self.world = world
        self.holds_books = holds_books
        self.down = False
        self.real = Database("sqlite://")
        self.real.write(lambda connection: [tables.create_all(connection) for tables in metadata])
        self.connection = self.real.read(lambda connection: connection.connection.driver_connection)

    def read(self, work):
        self._connect()
        return self.real.read(work)

    def snapshot(self, work):
        self._connect()
        return self.real.snapshot(work)

    def write(self, work):
        def then_maybe_die(connection):
            result = work(connection)
            self.world.crash_point("before a commit")
            return result

        self._connect()
        result = self.real.write(then_maybe_die)
        self.world.changed |= self.holds_books
        self.world.crash_point("after a commit")
        if self.world.chance("database"):
            raise Unreachable("The answer to COMMIT was lost.")
        return result

    def _connect(self):
        if self.down or self.world.chance("database"):
            raise Unreachable("The database is down.")


class FaultyJournal(Journal):
    def __init__(self, world, path):
        super().__init__(path)
        self._connection.execute("PRAGMA synchronous = OFF")
        self.world = world

    def record(self, entries):
        if entries:
            self.world.crash_point("before a journal write")
            super().record(entries)
            self.world.crash_point("after a journal write")


class FaultyMachine(Machine):
    """The daemon can die between any two of the hypervisor's changes."""

    def __init__(self, world, root):
        super().__init__(root)
        self.world = world

    def _write(self, server_id, guests):
        super()._write(server_id, guests)
        self.world.touch(self.root.name, server_id)
        self.world.crash_point("in the driver")


class FaultyDriver(FakeDriver):
    def __init__(self, world, context):
        self.world = world
        super().__init__(context)

    def _open(self, root):
        return FaultyMachine(self.world, root)


class Neighbour:
    """A write may fail, take effect with its answer lost, or take effect well after its caller has given up."""

    def __init__(self, world):
        self.world = world

    def _read(self, answer):
        if self.world.chance("neighbour"):
            raise Unreachable("A neighbour is away.")
        return answer

    def _write(self, effect):
        def land_late():
            try:
                effect()
            except (Refused, LookupError):
                self.world.log("a late call to a neighbour is refused")

        if self.world.chance("neighbour"):
            if self.world.random.random() < 0.7:
                self.world.after(self.world.random.choice([0, self.world.random.uniform(0, LATEST_EFFECT)]), land_late)
            raise Unreachable("A neighbour timed out.")
        answer = effect()
        self.world.crash_point("after a call to a neighbour")
        return answer


class Glance(Neighbour):
    def __init__(self, world):
        super().__init__(world)
        self.images = {}
        self.data = {}

    def create(self, image_id, server_id):
        image = Image(id=image_id, properties={"instance_uuid": server_id})
        self._write(lambda: self.images.update({image_id: image}))

    def find(self, image_id):
        image = self.images.get(image_id)
        return self._read(image and Found(image, "active" if image_id in self.data else "queued"))

    def upload(self, image_id, data, disk_format=None):
        self._write(lambda: self.data.setdefault(self.images[image_id].id, b"".join(data)))

    def download(self, image_id):
        return self._read([self.data[image_id]])

    def delete(self, image_id):
        self._write(lambda: (self.images.pop(image_id, None), self.data.pop(image_id, None)))


class Neutron(Neighbour):
    def __init__(self, world):
        super().__init__(world)
        self.ports = {}

    def add(self, project_id, **fields):
        port = Port(id=self.world.new_id(), project_id=project_id, network_id="net", mac="mac", revision=1, **fields)
        self.ports[port.id] = port
        return port

    def port(self, port_id):
        return self._read(self.ports.get(port_id))

    def ports_of(self, device_id):
        return self._read([port for port in self.ports.values() if port.device_id == device_id])

    def describe(self, port):
        return self._read(Vif(port_id=port.id, mac=port.mac, network_id="net", network_name="net", vif_type="ovs"))

    def create_port(self, fields):
        def create():
            return self._change(self.add(fields["project_id"], description=fields["description"]), fields)

        return self._write(create)

    def update_port(self, port_id, fields, *, revision=None):
        def update():
            if port_id not in self.ports:
                raise Refused(404, "No such port.")
            if revision not in (None, self.ports[port_id].revision):
                raise Refused(412, "The port has changed.")
            return self._change(self.ports[port_id], fields)

        return self._write(update)

    def delete_port(self, port_id):
        self._write(lambda: self.ports.pop(port_id, None))

    def _change(self, port, fields):
        host = fields["binding:host_id"] or ""
        binding = {"host": host, "vif_type": "ovs" if host else "unbound", "device_id": fields["device_id"]}
        self.ports[port.id] = msgspec.structs.replace(port, revision=port.revision + 1, **binding)
        return self.ports[port.id]
