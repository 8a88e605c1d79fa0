"""Image and network services in memory. They keep the rules of the real ones that the errands rely on."""

import io
import json

import msgspec
import requests

from wharfinger.clients import neighbour
from wharfinger.clients.image import BACKUP_TIME, MAPPING, ImageRecord
from wharfinger.clients.image_gateway import Forbidden
from wharfinger.clients.neighbour import Refused
from wharfinger.clients.network import Address, Binding, Port
from wharfinger.common.errors import Unreachable
from wharfinger.common.model import FixedIp, Image, Vif
from wharfinger.common.protocol import image_tickets
from wharfinger.common.protocol.image_tickets import Right, TicketRefused
from wharfinger.conductor.reconcilers.port_bindings import MIGRATING_TO

# Within what the conductor allows for: twice a lease.
LATEST_EFFECT = 15.0
MAC = "fa:16:3e:00:00:01"
AGENT_SECONDS = 0.25
# The ID of the routed network. Each of its segments has one subnet, of the same ID.
ROUTED = "routed"
TICKET_KEY = "7" * 64


class Neighbour:
    """A write may fail, take effect with its answer lost, or take effect well after its caller has given up."""

    def __init__(self, world):
        self.world = world
        # Every call times out.
        self.slow = False

    def _find(self, item_id, answer):
        return None if self._proxy_says_gone(item_id) else self._read(answer)

    def _delete(self, item_id, effect):
        if not self._proxy_says_gone(item_id):
            self._write(effect)

    def _proxy_says_gone(self, item_id):
        """A proxy that has lost its route answers 404 itself. The real client's code judges that answer."""
        if not self.world.chance("proxy"):
            return False
        page = requests.Response()
        page.status_code, page.raw = 404, io.BytesIO(f"<p>The URL /{item_id} was not found.</p>".encode())
        if isinstance(error := neighbour.error_of(self.section, page), Unreachable):
            raise error
        return True

    def _read(self, answer):
        if self.slow or self.world.chance("neighbour"):
            raise Unreachable("A neighbour is away.")
        return answer

    def _write(self, effect):
        def land_late():
            try:
                effect()
            except (Refused, LookupError, Unreachable):
                self.world.log("a late call to a neighbour is refused")

        if self.slow or self.world.chance("neighbour"):
            if self.world.random.random() < 0.7:
                self.world.after(self.world.random.choice([0, self.world.random.uniform(0, LATEST_EFFECT)]), land_late)
            raise Unreachable("A neighbour timed out.")
        self.world.hang_point("before a call to a neighbour")
        answer = effect()
        self.world.crash_point("after a call to a neighbour")
        return answer


class Glance(Neighbour):
    section = "glance"

    def __init__(self, world):
        super().__init__(world)
        self.images = {}
        self.data = {}
        # Servers that have had a whole backup.
        self.backed_up = set()
        # Of the service's own images. Glance never lets an ID be used again.
        self.private_ids = set()

    def create(self, image_id, server_id, *, is_backup=False, snapshot_ids=()):
        backup = {"backup_type": "daily", BACKUP_TIME: f"{self.world.now:020.6f}"} if is_backup else {}
        mapping = {MAPPING: json.dumps([{"snapshot_id": key} for key in snapshot_ids])} if snapshot_ids else {}
        image = Image(id=image_id, properties={"instance_uuid": server_id, **backup, **mapping})
        self._write(lambda: self.images.update({image_id: image}))

    def create_private(self, image_id, server_id, disk_format):
        def create():
            if image_id in self.private_ids:
                raise Refused(409, "An image has had this ID.")
            self.private_ids.add(image_id)
            self.images[image_id] = Image(id=image_id, disk_format=disk_format, properties={"instance_uuid": server_id})

        self._write(create)

    def find(self, image_id):
        return self._find(image_id, self._found(image_id) if image_id in self.images else None)

    def backups(self, server_id, owner):
        return self._read(self.backups_of(server_id))

    def backups_of(self, server_id):
        own = (image for image in self.images.values() if image.properties["instance_uuid"] == server_id)
        return [self._found(image.id) for image in own if BACKUP_TIME in image.properties]

    def _found(self, image_id):
        return ImageRecord(self.images[image_id], "active" if image_id in self.data else "queued")

    def upload(self, image_id, data, disk_format=None):
        def fill():
            properties = self.images[image_id].properties
            self.data.setdefault(image_id, b"".join(data))
            if BACKUP_TIME in properties:
                self.backed_up.add(properties["instance_uuid"])

        self._write(fill)

    def upload_empty(self, image_id):
        def fill():
            if image_id not in self.images or image_id in self.data:
                raise Refused(409 if image_id in self.data else 404, "It is not queued.")
            self.data[image_id] = b""

        self._write(fill)

    def download(self, image_id):
        return self._read([self.data[image_id]])

    def delete(self, image_id):
        self._delete(image_id, lambda: (self.images.pop(image_id, None), self.data.pop(image_id, None)))


class ImageGateway:
    """Glance as one host reaches it: only with the tickets of its orders, which the gateway's own code verifies."""

    def __init__(self, glance, host_id, tickets):
        self._glance, self._host_id, self._tickets = glance, host_id, tickets

    def download(self, image_id):
        self._require(Right.READ, image_id)
        return self._glance.download(image_id)

    def upload(self, image_id, data, disk_format=None):
        self._require(Right.FILL, image_id)
        self._glance.upload(image_id, data, disk_format)

    def _require(self, right, image_id):
        text, now = self._tickets.get(right, image_id), self._glance.world.database_now
        try:
            ticket = image_tickets.verify(text, [TICKET_KEY], right, image_id, now)
        except TicketRefused as refusal:
            raise Forbidden(str(refusal)) from refusal
        assert ticket.host_id == self._host_id


def _addresses(subnet_id):
    return (Address(subnet_id=subnet_id, ip_address="192.0.2.2"),)


class Neutron(Neighbour):
    section = "neutron"

    def __init__(self, world):
        super().__init__(world)
        self.ports = {}
        # The hosts of each port's inactive bindings.
        self.standby = {}
        # Hosts that no port can be bound to.
        self.unbindable = set()
        # Says whether a guest on a host has a port plugged. With None, a port works once it is bound.
        self.is_plugged = None
        # Names the claim under which a host has a port plugged, if any.
        self.plugged_by = lambda port, host: None
        self.send_plugged = lambda port: None
        # Each port's network's name, if that has been changed.
        self.network_names = {}
        self.network_name = "net"
        # The hosts that reach each segment of the routed network.
        self.segments = {}
        # The ports on which their users have made trunks.
        self.trunk_parents = set()
        # Without a `dns_domain` in its configuration, Neutron accepts a port's DNS name and drops it.
        self.keeps_dns_names = True

    def add(self, project_id, network_id="net", **fields):
        port = self._new(project_id, network_id, **fields)
        self.ports[port.id], self.standby[port.id] = port, set()
        return port

    def _new(self, project_id, network_id, **fields):
        fields = {"dns_name": "", "ip_allocation": "deferred" if network_id == ROUTED else "immediate", **fields}
        fields.setdefault("fixed_ips", () if network_id == ROUTED else _addresses("subnet"))
        return Port(id=self.world.new_id(), project_id=project_id, network_id=network_id, mac=MAC, revision=1, **fields)

    def rename_network(self):
        self.network_name = self.world.new_id()
        self.network_names |= dict.fromkeys(self.ports, self.network_name)

    def has_extension(self, alias):
        return alias == "dns-integration"

    def names(self, kind, after, limit):
        return self._read({"net": self.network_name} if kind == "networks" else {})

    def devices_using(self, kind, ids):
        return self._read({port.device_id for port in self.ports.values() if port.network_id in ids} - {""})

    def port(self, port_id):
        return self._find(port_id, port_id in self.ports and self._shown(self.ports[port_id])) or None

    def ports_of(self, device_id):
        return self._read([self._shown(port) for port in self.ports.values() if port.device_id == device_id])

    def ports_of_any(self, device_ids):
        return self._read([self._shown(port) for port in self.ports.values() if port.device_id in device_ids])

    def describe(self, port, *, new=False):
        return self.describe_all([port])[port.id]

    def describe_all(self, ports):
        return self._read({port.id: self._vif(port) for port in ports})

    def _vif(self, port):
        subnet_ids = tuple(address.subnet_id for address in port.fixed_ips)
        return Vif(
            port_id=port.id,
            mac=MAC,
            network_id=port.network_id,
            network_name=self.network_names.get(port.id, "net"),
            vif_type="ovs",
            ips=tuple(FixedIp(address="192.0.2.2", subnet_id=key, cidr="192.0.2.0/24") for key in subnet_ids),
            segments=subnet_ids or tuple(sorted(self.segments)) if port.network_id == ROUTED else (),
        )

    def create_port(self, fields):
        def create():
            port = self._change(self._new(fields["project_id"], fields["network_id"]), fields)
            self.standby[port.id] = set()
            return port

        return self._write(create)

    def update_port(self, port_id, fields, *, revision=None):
        def update():
            if revision not in (None, self._existing(port_id).revision):
                raise Refused(412, "The port has changed.")
            if fields.get("binding:host_id") in self.standby[port_id]:
                raise Refused(409, "The port has a binding on that host already.")
            return self._change(self.ports[port_id], fields)

        return self._write(update)

    def delete_port(self, port_id):
        def delete():
            if port_id in self.trunk_parents:
                raise Refused(409, "The port is the parent of a trunk.", "PortInUseAsTrunkParent")
            self.ports.pop(port_id, None)

        self._delete(port_id, delete)

    def bindings(self, port_id):
        port = self.ports.get(port_id)
        inactive = [Binding(host=host, status="INACTIVE", vif_type="ovs") for host in sorted(self.standby[port_id])]
        return self._read(port and [Binding(host=port.host, status="ACTIVE", vif_type=port.vif_type), *inactive])

    def add_binding(self, port, host, profile):
        def add():
            if host in (self._existing(port.id).host, *self.standby[port.id]):
                raise Refused(409, "The binding exists.")
            if host in self.unbindable or not self.reaches(host, self.ports[port.id]):
                raise Refused(500, "It cannot be bound.")
            self.standby[port.id].add(host)
            return Binding(host=host, status="INACTIVE", vif_type="ovs")

        return self._write(add)

    def activate_binding(self, port_id, host):
        def activate():
            port = self._existing(port_id)
            if host not in self.standby[port_id]:
                raise Refused(409, "It is active, or gone.")
            self.standby[port_id] ^= {host, port.host} - {""}
            self._change(port, {"binding:host_id": host, "binding:profile": {}})

        self._write(activate)

    def delete_binding(self, port_id, host):
        def delete():
            self.standby[port_id].discard(host)
            if self._existing(port_id).host == host:
                self._change(self.ports[port_id], {"binding:host_id": None})

        self._write(delete)

    def reaches(self, host, port):
        return port.network_id != ROUTED or all(host in self.segments[item.subnet_id] for item in port.fixed_ips)

    def _addresses_on(self, host, port):
        """A port on a routed network gets its address when it is first bound, and then stays on that segment."""
        if not host or host == port.host or port.network_id != ROUTED:
            return port.fixed_ips
        if not (reached := [key for key, hosts in self.segments.items() if host in hosts]):
            raise Refused(409, f"Host {host} is on no segment.", "HostNotConnectedToAnySegment")
        if not self.reaches(host, port):
            raise Refused(409, f"Host {host} is on another segment.", "HostNotCompatibleWithFixedIps")
        return port.fixed_ips or _addresses(reached[0])

    def _existing(self, port_id):
        if port_id not in self.ports:
            raise Refused(404, "No such port.")
        return self.ports[port_id]

    def _shown(self, port):
        works = port.vif_type == "ovs" and (self.is_plugged is None or self.is_plugged(port))
        return msgspec.structs.replace(port, status="ACTIVE" if works else "DOWN")

    def _change(self, port, fields):
        host = fields.get("binding:host_id", port.host) or ""
        changes = {
            "host": host,
            "vif_type": "binding_failed" if host in self.unbindable else "ovs" if host else "unbound",
            "device_id": fields.get("device_id", port.device_id),
            "profile": fields.get("binding:profile", port.profile),
            "description": fields.get("description", port.description),
            "dns_name": fields.get("dns_name", port.dns_name) if self.keeps_dns_names else "",
            "fixed_ips": self._addresses_on(host, port),
        }
        self.ports[port.id] = msgspec.structs.replace(port, revision=port.revision + 1, **changes)
        if (destination := changes["profile"].get(MIGRATING_TO)) not in (None, port.profile.get(MIGRATING_TO)):
            self._watch(port.id, destination, None)
        return self._shown(self.ports[port.id])

    def _watch(self, port_id, host, before):
        """An agent that wires a port which is active elsewhere changes no status. Neutron only sends an event."""
        if (port := self.ports.get(port_id)) and port.profile.get(MIGRATING_TO) == host:
            if (now := self.plugged_by(port, host)) not in (None, before):
                self.send_plugged(port)
            self.world.after(AGENT_SECONDS, lambda: self._watch(port_id, host, now))
