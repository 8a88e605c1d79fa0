"""The half of the promise that holds soon after faults stop.

A host that is off keeps its claims, and whatever waits on it stays due.
"""

import json

from tests.simulator.checks.devices import SHELVED, DeviceChecks
from tests.simulator.checks.invariants import UNKNOWN_GUEST
from tests.simulator.host import contents
from tests.simulator.users import ROTATION
from tests.simulator.world import require
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.operation import MigrationStatus, Result
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.tables import ATTACHMENTS
from wharfinger.apidb.servers.reservations import reservations
from wharfinger.common.model import resources_of
from wharfinger.conductor.engine.status import GUEST_MISSING
from wharfinger.drivers.base import LONGEST_FREEZE_SECONDS

STATES_OF_MODES = {"paused": VmState.PAUSED, "suspended": VmState.SUSPENDED}
MAY_BE_IN_DOUBT = ("migrating", "rebuilding")
ENDED = ("confirmed", "reverted", "done", "completed", "cancelled", "error")


class Convergence:
    def __init__(self, cloud, users):
        self.cloud, self.users = cloud, users
        self.servers, self.claims, self.sites = cloud.servers(), cloud.claims(), cloud.sites()
        dead_hosts = {host.id for host in cloud.hosts if host.off}
        self.excused = {claim.server_id for claim in self.claims if claim.host_id in dead_hosts}

    def check(self):
        self._check_operations()
        self._check_servers()
        self._check_reservations()
        for host in self.cloud.hosts:
            if host.name in self.sites:
                require(self.sites[host.name].up != host.off, f"{host.name} is shown as up when off, or the reverse.")
            if not host.off:
                require(self.cloud.reach(host.name) is not Reach.UNKNOWN, f"The cell of {host.name} is not heard.")
                require(not self.sites[host.name].in_doubt, f"{host.name} raised a false alarm.")
                self._check_host(host)
        DeviceChecks(self.cloud, self.users, self.servers, self.claims).check()
        self._check_images()
        self._check_data()

    def _check_operations(self):
        for operation in self.cloud.operations():
            server = self.servers[operation.server_id]
            awaits_verdict = server.state_before_reset is VmState.RESIZED and not server.task_state
            # Only the dead host knows where the guest is, and the user has been told so.
            in_doubt = (
                server.id in self.excused and server.vm_state is VmState.ERROR and server.task_state in MAY_BE_IN_DOUBT
            )
            require(
                operation.result or in_doubt or (awaits_verdict and operation.active_for), f"Still pending: {operation}"
            )
            require(operation.result != "failed" or operation.fault.message, f"It failed with no cause: {operation}")
        for migration in self.cloud.migrations():
            server = self.servers[migration.server_id]
            awaits_verdict = (
                migration.status is MigrationStatus.FINISHED and server.state_before_reset is VmState.RESIZED
            )
            require(migration.status in ENDED or awaits_verdict or server.task_state, f"Still pending: {migration}")

    def _check_servers(self):
        users = self.users
        require(self.servers.keys() == set(users.servers), "An accepted server was lost.")
        deleted = {server.id for server in self.servers.values() if server.deleted_at}
        require(deleted - users.softly_deleted == users.deleted - users.softly_deleted, "The wrong servers went.")
        for server in self.servers.values():
            if server.id in users.softly_deleted and not server.task_state:
                hidden = server.vm_state is VmState.SOFT_DELETED and server.planned
                require(server.deleted_at or hidden, f"{server.id} was not deleted.")
            require(server.vm_state is not VmState.BUILDING, f"{server.id} is stuck.")
            require(server.due_at is None or server.planned or server.id in self.excused, f"{server.id} has work due.")
            require(server.vm_state is not VmState.ERROR or server.fault, f"{server.id} is in ERROR with no cause.")
            require(server.deleted_at or bool(server.host) == bool(server.claim_id), f"{server.id} shows a wrong host.")
            if server.state_before_reset is not VmState.RESIZED:
                require(server.charged_vcpus == server.flavor.vcpus, f"{server.id} is charged for another flavor.")

    def _check_reservations(self):
        left = self.cloud.read(lambda db: db.execute(reservations.select()).all())
        require(not left, f"Still pending: {left}")
        begun, refused = set(), set()
        for build in (operation for operation in self.cloud.operations() if operation.kind == "build"):
            reservation_id, steps = self.servers[build.server_id].reservation_id, [item.step for item in build.history]
            if "bind_ports" in steps:
                begun.add(reservation_id)
            elif "find_host" in steps and "roll_back" in steps:
                refused.add(reservation_id)
        require(not begun & refused, f"Only some servers of a request got a host: {begun & refused}")

    def _check_host(self, host):
        guests = {
            guest["claim_id"]: guest for key in host.guests() if key != UNKNOWN_GUEST for guest in host.guests_of(key)
        }
        claims = {claim.id: claim for claim in self.claims if claim.host_id == host.id}
        differing = (guests.keys() ^ claims.keys()) - self.cloud.wiped_claims
        require(not differing, f"Claims and guests differ on {host.name}: {differing}")
        for claim in claims.values():
            server = self.servers[claim.server_id]
            if claim.id != server.claim_id:
                moving = server.state_before_reset is VmState.RESIZED or server.task_state
                require(moving and not claim.releasing, f"Servers and guests differ on {host.name}: {server.id}")
            elif not server.task_state:
                require(server.host == host.name, f"{server.id} shows a wrong host.")
                require(claim.holder_id == server.id, f"{server.id} does not hold its host.")
                require(
                    claim.node_id in claim.resources and claim.totals == resources_of(server.flavor, server.image),
                    f"{server.id} holds another flavor.",
                )
                self._check_state(server, guests.get(claim.id))
        wanted = {f"{claim.server_id}_{claim.disks_id}" for claim in self.claims} | self.cloud.abandoned_disks
        leaked = {path.name for path in host.disks()} - wanted
        require(not leaked, f"Disks have leaked on {host.name}: {leaked}")

    def _check_state(self, server, guest):
        if server.vm_state is VmState.ERROR:
            stale = (
                guest
                and server.fault.message.startswith(GUEST_MISSING)
                and server.claim_id not in self.cloud.wiped_claims
            )
            require(not stale, f"{server.id} has a guest, and says that it has none.")
        elif server.vm_state is VmState.SHELVED:
            require(not (guest and guest["running"]), f"{server.id} is shelved, and runs.")
        elif server.vm_state not in (VmState.RESIZED, VmState.SOFT_DELETED):
            require(guest, f"{server.id} shows as {server.vm_state}, and has no guest.")
            expected = STATES_OF_MODES.get(guest["mode"], VmState.STOPPED)
            if guest["running"]:
                expected = VmState.RESCUED if guest["mode"] else VmState.ACTIVE
            require(server.vm_state is expected, f"{server.id} should show as {expected}.")

    def _check_images(self):
        glance = self.cloud.glance
        require(glance.images.keys() == glance.data.keys(), "An image that will never be whole has leaked.")
        shelves = sorted(
            glance.images[key].properties["instance_uuid"] for key in glance.images.keys() - self.users.snapshots
        )
        shelved = sorted(
            key for key, server in self.servers.items() if server.vm_state in SHELVED and not server.image.on_volume
        )
        self._check_snapshots()
        done = {one.server_id for one in self.cloud.operations() if (one.kind, one.result) == ("backup", Result.DONE)}
        for server_id in glance.backed_up:
            # The upload of a backup that has failed may end just before its image is deleted.
            allowed = [ROTATION] if server_id in done else [ROTATION, 0]
            require(len(glance.backups_of(server_id)) in allowed, f"The backups of {server_id} were not rotated.")
        # A shelved server that is reset to ERROR keeps its image for an evacuation.
        kept = [key for key in {*shelves} if self.servers[key].vm_state is VmState.ERROR and self.servers[key].claim_id]
        require(shelves == sorted(shelved + kept), "Shelved servers and their images differ.")

    def _check_snapshots(self):
        images, snapshots = self.cloud.glance.images, self.cloud.cinder.snapshots
        require({item.tag for item in snapshots.values()} <= images.keys(), "A volume's snapshot has leaked.")
        for image in images.values():
            for part in json.loads(image.properties.get("block_device_mapping", "[]")):
                snapshot = snapshots.get(part["snapshot_id"])
                require(snapshot and snapshot.status == "available", f"Image {image.id} cannot be restored.")
                require(not (snapshot.torn and image.id in self.users.quiesced), f"Image {image.id} was not quiesced.")
        # After a shorter wait for a silent host, only a real driver's timer would thaw the guest.
        if self.cloud.outage_timeout > LONGEST_FREEZE_SECONDS:
            guests = (guest for host in self.cloud.hosts for guest in host.guests().values())
            require(not any(guest["running"] and guest.get("frozen") for guest in guests), "A guest is left frozen.")

    def _check_data(self):
        shelves = {item.server_id: item.resource_id for item in self._attachments() if item.kind == "image"}
        for server_id, mark in self.users.written.items():
            server = self.servers[server_id]
            if server.deleted_at or server.task_state:
                continue
            if server.vm_state is VmState.SHELVED_OFFLOADED:
                copies = [self.cloud.glance.data[shelves[server_id]]]
            else:
                guests = self.cloud.host(server.host).guests_of(server_id)
                copies = [contents(guest) for guest in guests if guest["claim_id"] == server.claim_id]
            require(any(mark in copy for copy in copies), f"{server_id} has lost what it wrote to its disk.")

    def _attachments(self):
        return self.cloud.read(lambda db: ATTACHMENTS.read(db, ATTACHMENTS.select))
