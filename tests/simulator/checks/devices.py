"""Once faults stop, the records, the guests and the neighbour services agree about every port and volume."""

from collections import defaultdict

from tests.simulator.world import require
from wharfinger.apidb.records.attachment import Phase
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.tables import ATTACHMENTS

SHELVED = (VmState.SHELVED, VmState.SHELVED_OFFLOADED)


class DeviceChecks:
    def __init__(self, cloud, users, servers, claims):
        self.cloud, self.users, self.servers = cloud, users, servers
        self.owners = {key: server for key, server in servers.items() if server.claim_id or server.vm_state in SHELVED}
        self.hosts = {host.id: host for host in cloud.hosts}
        self.claims, self.attachments = defaultdict(list), defaultdict(list)
        for claim in claims:
            self.claims[claim.server_id].append(claim)
        for item in cloud.read(lambda db: ATTACHMENTS.read(db, ATTACHMENTS.select)):
            self.attachments[item.server_id].append(item)
        # A dead host may yet have a guest that uses their devices.
        self.excused = {claim.server_id for claim in claims if self.hosts[claim.host_id].off}
        self.failed = {item.server_id for item in cloud.operations() if item.result in ("failed", "preempted")}

    def check(self):
        require(self.attachments.keys() <= self.owners.keys() | self.excused, "An attachment outlived its server.")
        self._check_ports()
        self._check_volumes()
        for server in self.owners.values():
            if server.id not in self.excused:
                self._check_server(server)

    def _devices(self, server):
        return [item for item in self.attachments[server.id] if item.kind != "image"]

    def _check_ports(self):
        neutron = self.cloud.neutron
        for port in neutron.ports.values():
            owner = self.owners.get(port.device_id)
            if owner and owner.task_state:
                continue
            if owner:
                require(port.host == (owner.host or ""), f"The port {port.id} is bound to the wrong host.")
                require(port.dns_name == owner.hostname or not port.fixed_ips, f"The port {port.id} has a wrong name.")
                booked = {item.resource_id for item in self.attachments[owner.id]}
                require(port.id in booked, f"{owner.id} has a port that is not in its records.")
            else:
                users_own = port.id in self.users.brought_ports or port.id in neutron.trunk_parents
                handed_back = users_own and not (port.device_id or port.host or port.dns_name or port.description)
                require(handed_back, f"The port {port.id} has leaked.")
            leaving = owner and any(item.phase is Phase.DETACHING for item in self._devices(owner))
            require(leaving or not (neutron.standby[port.id] or port.profile), f"A binding of {port.id} has leaked.")

    def _check_volumes(self):
        cinder = self.cloud.cinder
        booked = {(item.server_id, item.resource_id) for items in self.attachments.values() for item in items}
        for link in cinder.attachments.values():
            require((link.server_id, link.volume_id) in booked, f"An attachment of {link.volume_id} has leaked.")
        exported = {(link.volume_id, link.host) for link in cinder.attachments.values() if link.host}
        require(cinder.mappings.keys() <= exported, "The array maps a volume to a host that has no attachment of it.")
        for volume_id in cinder.sizes:
            server_id = self.users.doomed_volumes.get(cinder.tags[volume_id])
            kept = server_id in (None, *self.owners, *self.excused) or volume_id in cinder.kept_for_snapshots
            require(kept, f"The volume {volume_id} has leaked.")

    def _check_server(self, server):
        devices = self._devices(server)
        kept = [item for item in devices if item.phase is Phase.ATTACHED]
        if server.id not in self.failed:
            differing = {item.id for item in kept} ^ self.users.devices_asked[server.id]
            require(differing <= self.users.devices_in_doubt, f"{server.id} has other devices than were asked for.")
        ports = {item.resource_id for item in kept if item.kind == "port"}
        require(ports <= self.cloud.neutron.ports.keys(), f"{server.id} has a port that is gone.")
        names = self.cloud.neutron.network_names
        current = all(vif.network_name == names.get(vif.port_id, "net") for vif in server.vifs if vif.port_id in ports)
        require(current, f"{server.id} shows a port as it no longer is.")
        self._check_exports(server, [item for item in kept if item.kind == "volume"])
        if len(kept) < len(devices):
            frozen = server.state_before_reset in (VmState.SUSPENDED, VmState.RESCUED, VmState.RESIZED)
            require(frozen, f"A device of {server.id} is neither attached nor freed.")
            return
        volumes = {item.resource_id for item in kept if item.kind == "volume"}
        shown = {vif.port_id for vif in server.vifs}, {volume.id for volume in server.volumes}
        require(shown == (ports, volumes), f"{server.id} shows the wrong devices.")
        guests = self.cloud.host(server.host).guests_of(server.id) if server.host else []
        for guest in guests:
            if guest["claim_id"] == server.claim_id:
                has = set(guest["ports"]), set(guest["volumes"])
                # After a failure it may lack one, which the user can detach. It never has one that was freed.
                right = has[0] <= ports and has[1] <= volumes if server.id in self.failed else has == shown
                require(right, f"The guest of {server.id} has the wrong devices.")

    def _check_exports(self, server, volumes):
        for item in volumes:
            # The stopped end of a resize has none, unless its host has failed to let go.
            stuck = [claim for claim in self.claims[server.id] if item.id in claim.devices and server.id in self.failed]
            home = [claim for claim in self.claims[server.id] if claim.id == server.claim_id or server.task_state]
            hosts = sorted({self.hosts[claim.host_id].name for claim in stuck + home})
            idle = "attached" if item.volume and item.volume.attached_without_host else "reserved"
            wanted = [(host, "attached") for host in hosts] or [(None, idle)]
            # A second attachment of a host has to stay for as long as the first.
            spare = {key for key, surplus in item.volume.pending_deletes.items() if surplus.host in hosts}
            own = [link for key, link in self.cloud.cinder.attachments.items() if key not in spare]
            own = [link for link in own if link.server_id == server.id]
            links = [(link.host, link.status) for link in own if link.volume_id == item.resource_id]
            require(sorted(links, key=str) == wanted, f"{item.resource_id} has {links}, and should have {wanted}.")
