"""A simulated cloud with its users, and with the invariants checked after every step."""

import contextlib
import tempfile
from pathlib import Path

from tests.simulator.checks.convergence import Convergence
from tests.simulator.checks.invariants import Invariants
from tests.simulator.cloud import Cloud
from tests.simulator.host import is_live
from tests.simulator.users import Users
from tests.simulator.world import Violation, World
from wharfinger.apidb.records.server import VmState


class Simulation:
    def __init__(self, cloud):
        self.cloud, self.world = cloud, cloud.world
        self.users = Users(cloud)
        self.invariants = Invariants(cloud, self.users)
        self.world.after_step = self.invariants.check
        cloud.neutron.plugged_by, cloud.neutron.send_plugged = self._plugged_by, self._send_plugged
        cloud.cinder.is_written_to = self._is_written_to

    def check_settled(self):
        self.invariants.check()
        Convergence(self.cloud, self.users).check()

    def await_settled(self, seconds):
        for _ in range(0, seconds, 5):
            try:
                return self.check_settled()
            except Violation:
                self.world.run(5)
        return self.check_settled()

    def at_rest(self, server_id, seconds=120):
        """The server, once its operation has ended or awaits a verdict."""

        def rests():
            server = self.cloud.server(server_id)
            return not (server.task_state or (server.planned and server.planned.at <= self.world.database_now))

        self.cloud.until(rests, seconds)
        return self.cloud.server(server_id)

    def boot(self, **options):
        server_id = self.users.create(**{"host": "host1", **options})
        assert self.at_rest(server_id).vm_state is VmState.ACTIVE
        self.write_to_disk(server_id)
        return server_id

    def write_to_disk(self, server_id):
        """Each guest of the server that runs writes something, which is then expected to last."""
        cloud, users, server = self.cloud, self.users, self.cloud.server(server_id)
        if server.due_at is None and server.state_before_reset is not VmState.RESIZED:
            users.forfeited.discard(server_id)
        # The fake driver keeps no volume's data.
        if server_id in users.forfeited or server.image.on_volume:
            return
        for guest in (guest for host in cloud.hosts for guest in host.guests_of(server_id) if is_live(guest)):
            # A guest that a cold move or an unshelve has started is given up if its answer comes too late.
            if guest["claim_id"] == server.claim_id or server.task_state == "migrating":
                users.written[server_id] = mark = self.world.new_id().encode()
                with Path(guest["disks"]).open("ab") as disks:
                    disks.write(mark)

    def _plugged_by(self, port, host):
        guests = self.cloud.host(host).guests_of(port.device_id)
        return next((guest["claim_id"] for guest in guests if port.id in guest["ports"]), None)

    def _send_plugged(self, port):
        self.users.with_devices(port.device_id, None, lambda attached: attached.refresh_ports(port.id, plugged=True))

    def _is_written_to(self, volume_id):
        attached = {link.server_id for link in self.cloud.cinder.attachments_of(volume_id)}
        guests = (guest for host in self.cloud.hosts for server_id in attached for guest in host.guests_of(server_id))
        return any(guest["running"] and not guest.get("frozen") for guest in guests)


@contextlib.contextmanager
def memory_folder():
    memory = Path("/dev/shm")
    with tempfile.TemporaryDirectory(dir=memory if memory.is_dir() else None) as folder:
        yield Path(folder)


@contextlib.contextmanager
def simulation(world=None, **layout):
    """It begins once all hosts are up."""
    with memory_folder() as folder, Cloud(world or World(seed=1), folder, **layout) as cloud:
        simulated = Simulation(cloud)
        if cloud.apart and layout.get("shared"):
            cloud.until(lambda: any([simulated.users.accept(host) for host in cloud.hosts]))  # noqa: C419
        cloud.until(lambda: [site.cell_heard_at > 0 for site in cloud.sites().values()] == [True] * len(cloud.hosts))
        yield simulated
