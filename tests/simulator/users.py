"""Users and operators. They submit the commands that the API does, and remember what they were promised."""

import functools

from tests.simulator.cloud import DOWN_TIME
from tests.simulator.neighbours import ROUTED
from tests.simulator.world import Crash
from wharfinger.apidb.catalog.quotas import load_quota
from wharfinger.apidb.hosts import differences, enrolments, inconsistencies, nodes, removal
from wharfinger.apidb.records.attachment import PortAttachment, PortRequest, VolumeRequest
from wharfinger.apidb.records.claim import InconsistencyKind
from wharfinger.apidb.records.server import Boot, Request, Server, VmState
from wharfinger.apidb.schema.tables import server_groups
from wharfinger.apidb.servers import commands, devices, requests
from wharfinger.apidb.servers.attachments import new_port_fields
from wharfinger.apidb.servers.disk_limits import ROOT_DEVICE
from wharfinger.apidb.servers.precondition_facts import CommandSettings
from wharfinger.apidb.servers.queries import latest_operation
from wharfinger.apidb.servers.refusals import Refusal, ResourceInUse
from wharfinger.clients.neighbour import Refused
from wharfinger.common.bus import interface as topics
from wharfinger.common.errors import Unreachable
from wharfinger.common.model import Flavor, Image
from wharfinger.common.protocol.messages import Wake

FLAVORS = [
    Flavor(id=name, name=name, vcpus=vcpus, memory_mb=512 * memory, root_gb=disk)
    for name, vcpus, memory, disk in [("small", 1, 1, 1), ("large", 2, 2, 2), ("wide", 1, 3, 2)]
]
LEASE_SECONDS = 10
ROTATION = 1
SETTINGS = CommandSettings(DOWN_TIME, "nova", lambda db: load_quota(db, {}, "x", "x"))
# Beside "root", these give the volume's image a property.
IMAGE_WORDS = {"agent": "hw_qemu_guest_agent", "quiesce": "os_require_quiesce"}


class Users:
    def __init__(self, cloud):
        self.cloud, self.world = cloud, cloud.world
        self.servers = []
        self.refusal = None
        # The ports and volumes that each server was asked to have: for sure, and unless the request failed.
        self.devices_asked = {}
        self.devices_in_doubt = set()
        self.brought_ports = set()
        # The network of each new port.
        self.network_id = "net"
        # The network has a DNS domain, so the API runs each port's first task.
        self.publishes_names = False
        # Volumes that only their owner may delete, and those that must go with their servers.
        self.precious_volumes = set()
        self.doomed_volumes = {}
        # The multiattach volume that the next server with a "shared" volume gets.
        self.shared_volume = None
        self.deleted = set()
        self.softly_deleted = set()
        self.groups = {}
        self.snapshots = set()
        # Those that may exist only if the guest was frozen throughout.
        self.quiesced = set()
        # The last thing that each server wrote to its disk.
        self.written = {}
        # Servers whose owners have asked for something that loses writes, until that is over.
        self.forfeited = set()

    def create(self, flavor=FLAVORS[0], **wishes):
        return self.create_several(1, flavor, **wishes)[0]

    def create_several(self, count, flavor=FLAVORS[0], local_disks=(), **wishes):
        """With one request."""
        boot = Boot(one_of_several=count > 1, local_disks=local_disks)
        request = {"reservation_id": f"r-{len(self.servers)}", "boot": boot}
        builds = [self._plan(request | {"launch_index": index}, flavor, **wishes) for index in range(count)]
        self.cloud.write(lambda db: requests.accept_builds(db, builds))
        for build in builds:
            self._accepted("build", build.server.id)
            self.servers.append(build.server.id)
            self.devices_asked[build.server.id] = {attachment.id for attachment in build.attachments}
            self._take_first_errands([attachment for attachment in build.attachments if attachment.leased_until])
        return [build.server.id for build in builds]

    def _plan(self, facts, flavor, *, image=None, new_ports=0, bring_port=False, volumes=(), host=None, group_id=None):
        """Each volume is "brought", "shared" or "made", may be "doomed" to go with the server, and be the "root"."""
        world, server_id = self.world, self.world.new_id()
        properties = {key: "yes" for word, key in IMAGE_WORDS.items() if any(word in words for words in volumes)}
        image = image or Image(id="" if any("root" in words for words in volumes) else "x", properties=properties)
        names = dict.fromkeys(["project_id", "user_id", "name", "hostname"], "x")
        facts |= {"created_at": world.database_now, "updated_at": world.database_now, "group_id": group_id}
        server = Server(
            id=server_id, flavor_id=flavor.id, flavor=flavor, image_id=image.id, image=image, **names, **facts
        )
        ports = [self._port(server_id, brought) for brought in [False] * new_ports + [True] * bring_port]
        attachments = [*ports, *(self._volume(server_id, words) for words in volumes)]
        for position, attachment in enumerate(attachments):
            attachment.position = position
        return requests.NewServer(
            server=server,
            operation_id=world.new_id(),
            request=self._request("build"),
            attachments=attachments,
            command=commands.Build(host=host),
        )

    def ask(self, server_id, kind, **options):
        """Submit a command of this class. Returns whether it was accepted; if not, `refusal` says why."""
        if kind.kind in commands.DEVICE_CHANGES:
            return self._change_device(server_id, kind, **options)
        on_volume = self.cloud.server(server_id).image.on_volume
        if kind in (commands.Snapshot, commands.Backup) or (kind is commands.Shelve and not on_volume):
            return self._ask_with_image(server_id, kind)
        operation_id = self.world.new_id()
        if kind is commands.SoftDelete:
            accepted = self._with_locked_server(server_id, kind.kind, lambda locked: locked.soft_delete(operation_id))
        else:
            accepted = self._with_locked_server(
                server_id, kind.kind, lambda locked: locked.accept(kind(**options), operation_id)
            )
        if accepted:
            self._expect(server_id, kind)
        return accepted

    def with_devices(self, server_id, what, work):
        def transaction(db):
            request = self._request(what)
            work(devices.Devices(db, requests.LockedServer(db, server_id, request, SETTINGS), request))

        try:
            self.cloud.write(transaction)
        except (Refusal, ResourceInUse) as refusal:
            self.refusal = refusal
            return False
        self._accepted(what, server_id)
        return True

    def say(self, server_id, word):
        accepted = self._with_locked_server(
            server_id, word.action, lambda locked: locked.request_signal(word, self.world.new_id())
        )
        if accepted and word is commands.REVERT:
            self._expect_revert(server_id)
        return accepted

    def _expect_revert(self, server_id):
        storages = {self.cloud.host(site.host).storage for site in self._sites_of(server_id)}
        if len(storages) > 1 or not all(host.shared_storage for host in self.cloud.hosts):
            self.forfeit(server_id)

    def _sites_of(self, server_id):
        node_ids = {claim.node_id for claim in self.cloud.claims() if claim.server_id == server_id}
        return [site for site in self.cloud.sites().values() if site.node_id in node_ids]

    def recover(self, server_id):
        """What Masakari asks for a server of a dead host."""
        self.reset_state(server_id, VmState.ERROR)
        command, operation_id = commands.Evacuate(starts_from_error=True), self.world.new_id()
        accepted = self._with_locked_server(
            server_id, command.kind, lambda locked: locked.evacuate(command, operation_id)
        )
        # A server without a guest has nothing to lose.
        if accepted and self.cloud.server(server_id).claim_id:
            self._expect(server_id, commands.Evacuate)
            # It may have become a revert.
            if self.cloud.server(server_id).task_state == commands.REVERT.task_state:
                self._expect_revert(server_id)
        return accepted

    def reset_state(self, server_id, state):
        return self._with_locked_server(server_id, "reset-state", lambda locked: locked.reset_state(state))

    def ask_for_restarts(self, server_id):
        def edit(server):
            server.metadata = server.metadata | {"wharfinger:restart_on_crash": "true"}

        self.cloud.write(lambda db: requests.edit_server(db, server_id, self.world.database_now, edit))

    def forfeit(self, server_id):
        self.forfeited.add(server_id)
        self.written.pop(server_id, None)

    def create_group(self, policy, max_per_host=None):
        group = {"id": self.world.new_id(), "policy": policy, "max_per_host": max_per_host}
        self.cloud.write(
            lambda db: db.execute(server_groups.insert(), group | {"project_id": "x", "user_id": "x", "name": "x"})
        )
        self.groups[group["id"]] = group
        return group["id"]

    def delete_group(self, group_id):
        self.cloud.write(lambda db: db.execute(server_groups.delete().where(server_groups.c.id == group_id)))
        del self.groups[group_id]

    def set_service(self, host, **values):
        self.world.log(f"the operator sets {values} on {host.name}")
        self.cloud.write(lambda db: nodes.update_host(db, host.id, self.world.database_now, **values))

    def settle_doubts(self, host):
        """The host may go on as it is, with any guests that nobody knows."""

        def settle(db):
            for doubt in inconsistencies.load_inconsistencies(db, "host_id", [host.id]):
                word = (
                    inconsistencies.trust_host
                    if doubt.kind == InconsistencyKind.FUTURE_EPOCH
                    else inconsistencies.allow_unknown_guest
                )
                word(db, host.id, doubt.server_id, self.world.database_now)

        self.cloud.write(settle)

    def accept(self, host):
        """Accept whatever the host now reports about itself. Returns the differences."""

        def accept(db):
            found = differences.load(db, [host.id]).get(host.id, differences.Review()).differences
            differences.accept(db, host.id, differences.code_of(found))
            return found

        return self.cloud.write(accept)

    def enrol(self, host, *, cell=None, aggregates=(), peer_group=None):
        uuids = self.cloud.read(lambda db: enrolments.aggregate_uuids(db, aggregates))
        self.cloud.enrol(host, cell=cell or host.cell, aggregate_uuids=uuids, peer_group=peer_group)
        self.cloud.write(
            lambda db: enrolments.join_aggregates(db, enrolments.find(db, host.name), "nova", self.world.now)
        )

    def declare_restore(self):
        self.cloud.write(lambda db: inconsistencies.begin_restore(db, self.world.new_id(), self.world.database_now))

    def remove(self, host):
        self.world.log(f"the operator removes {host.name}")
        self.cloud.write(lambda db: removal.begin_removal(db, host.id, self.world.database_now))

    def _port(self, server_id, brought):
        network_id = self.network_id
        port_id = self.cloud.neutron.add("x", network_id).id if brought else None
        self.brought_ports.update(filter(None, [port_id]))
        request = PortRequest(network_id=network_id, routed=network_id == ROUTED)
        facts = {"request": request, "preexisting": brought, "resource_id": port_id}
        port = PortAttachment(id=self.world.new_id(), server_id=server_id, position=0, **facts)
        if self.publishes_names:
            devices.lease_port(port, self.world.database_now + LEASE_SECONDS)
        return port

    def _name_port(self, item):
        neutron, fields = self.cloud.neutron, {"device_id": item.server_id, "dns_name": "x"}
        if item.preexisting:
            return neutron.update_port(item.resource_id, fields, revision=neutron.ports[item.resource_id].revision).id
        return neutron.create_port(new_port_fields(item, "x") | fields).id

    def _volume(self, server_id, words):
        volume_id = self.cloud.cinder.add() if "brought" in words else None
        if "shared" in words:
            if self.shared_volume and self.cloud.cinder.status(self.shared_volume) not in ("available", "in-use"):
                # The API would refuse it.
                self.shared_volume = None
            volume_id = self.shared_volume = self.shared_volume or self.cloud.cinder.add()
            self.cloud.cinder.multiattach.add(volume_id)
        boot_index, doomed = 0 if "root" in words else None, "doomed" in words
        device = ROOT_DEVICE if "root" in words else "/dev/vdb"
        request = VolumeRequest(
            device=device, boot_index=boot_index, delete_on_termination=doomed, multiattach="shared" in words
        )
        until = self.world.database_now + LEASE_SECONDS
        attachment = devices.leased_volume(self.world.new_id(), server_id, 0, request, volume_id, until)
        if volume_id and not doomed:
            self.precious_volumes.add(volume_id)
        if doomed and not volume_id:
            self.doomed_volumes[attachment.id] = server_id
        return attachment

    def _take_first_errands(self, leased):
        cinder, got = self.cloud.cinder, {}
        try:
            for item in leased:
                if item.kind == "port":
                    got[item.id] = self._name_port(item)
                    continue
                if item.preexisting:
                    cinder.create_attachment(item.resource_id, item.server_id)
                got[item.id] = item.resource_id or cinder.create_volume(item.id, self.world.random.choice([0, 1]))
        except (Unreachable, Refused):
            self.devices_in_doubt.update(item.id for item in leased)
        except Crash:
            self.world.log("the API dies")
            self.devices_in_doubt.update(item.id for item in leased)
            return
        if got:
            server_id = leased[0].server_id
            self.cloud.write(lambda db: devices.end_leases(db, [server_id], got, self.world.database_now))
            self._accepted(None, server_id)

    def _change_device(self, server_id, kind, words="brought"):
        server, operation_id, what = self.cloud.server(server_id), self.world.new_id(), kind.kind
        if kind in (commands.AttachVolume, commands.AttachInterface):
            is_volume = kind is commands.AttachVolume
            item = self._volume(server_id, words) if is_volume else self._port(server_id, len(server.vifs) == 1)
            if not self.with_devices(server_id, what, lambda attached: attached.attach(item, operation_id)):
                return False
            self.devices_asked[server_id].add(item.id)
            self._take_first_errands([item] if item.leased_until else [])
            return True
        # The root volume comes first, and stays.
        volume_ids = [volume.id for volume in server.volumes][server.image.on_volume :]
        ids = [vif.port_id for vif in server.vifs] if kind is commands.DetachInterface else volume_ids
        if not ids:
            return False
        if kind is commands.ExtendVolume:
            self.cloud.cinder.sizes[ids[-1]] += 1
            return self.with_devices(server_id, what, lambda attached: attached.extend(attached.volume(ids[-1])))

        def detach(attached):
            item = (attached.port if kind is commands.DetachInterface else attached.volume)(ids[-1])
            attached.detach(item, operation_id)
            self.devices_asked[server_id].discard(item.id)
            self.doomed_volumes.pop(item.id, None)

        return self.with_devices(server_id, what, detach)

    def _expect(self, server_id, kind):
        if kind is commands.Delete:
            self.deleted.add(server_id)
        elif kind is commands.SoftDelete:
            self.softly_deleted.add(server_id)
        elif kind is commands.Restore:
            self.softly_deleted.discard(server_id)
        elif kind is commands.Rebuild or (kind is commands.Evacuate and not self._disks_survive(server_id)):
            self.forfeit(server_id)

    def _disks_survive(self, server_id):
        return self.cloud.shares_storage(self.cloud.server(server_id).host)

    def _ask_with_image(self, server_id, kind):
        operation_id, image_id = self.world.new_id(), self.world.new_id()
        command = kind(image_id=image_id, **{"rotation": ROTATION} if kind is commands.Backup else {})
        if not self._with_locked_server(server_id, kind.kind, lambda locked: locked.accept(command, operation_id)):
            return False
        if kind is not commands.Shelve:
            self.snapshots.add(image_id)
        server = self.cloud.server(server_id)
        make = functools.partial(self._make_image, server, operation_id, image_id, is_backup=kind is commands.Backup)
        if not commands.Snapshot.begins_with_freeze(server):
            make()
            return True
        if server.image.requires_quiesce:
            self.quiesced.add(image_id)

        def await_freeze():
            if self.cloud.api_database.real.read(lambda db: latest_operation(db, server_id)).id != operation_id:
                return
            if (task_state := self.cloud.server(server_id).task_state) == commands.Snapshot.frozen_task_state:
                make()
            elif task_state:
                self.world.after(0.25, await_freeze)

        await_freeze()
        return True

    def _make_image(self, server, operation_id, image_id, *, is_backup):
        server_id, tell = (
            server.id,
            functools.partial(requests.LockedServer.signal_image_created, operation_id=operation_id),
        )
        try:
            volumes = server.volumes if server.image.on_volume else ()
            parts = [self.cloud.cinder.create_snapshot(image_id, volume.id) for volume in volumes]
            self.cloud.glance.create(image_id, server_id, is_backup=is_backup, snapshot_ids=parts)
            self._with_locked_server(server_id, None, functools.partial(tell, made=True))
        except Unreachable:
            self._with_locked_server(server_id, None, functools.partial(tell, made=False))
        except Crash:
            self.world.log("the API dies")

    def _with_locked_server(self, server_id, what, work):
        try:
            self.cloud.write(lambda db: work(requests.LockedServer(db, server_id, self._request(what), SETTINGS)))
        except Refusal as refusal:
            self.refusal = refusal
            return False
        self._accepted(what, server_id)
        return True

    def _request(self, what):
        return Request(id=f"req-{what}", user_id="x", project_id="x", now=self.world.database_now)

    def _accepted(self, what, server_id):
        if what:
            self.world.log(f"api accepts {what} {server_id[:8]}")
            self.world.counts["operations"] += 1
        self.cloud.broker.cast("api", "top", topics.CONDUCTOR, [Wake(server_id)])
