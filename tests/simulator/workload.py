"""Random requests, of every kind, most of which the server's state allows."""

import functools

from tests.simulator.users import FLAVORS
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.model import Image, LocalDisk
from wharfinger.common.protocol.messages import CellScope

POPULATION = 16
KINDS = [
    *(kind for kind in commands.ALL if kind not in (commands.Delete, commands.Evacuate, commands.Restart)),
    *[commands.Resize, commands.Migrate, commands.LiveMigrate] * 3,
]
KINDS.remove(commands.Build)
KINDS.remove(commands.SoftDelete)
# These change neither a claim nor a status. test_every_step.py gives them each kind of fault.
KINDS.remove(commands.TriggerCrashDump)
KINDS.remove(commands.ChangePassword)
INTERRUPTIONS = [commands.Delete, commands.Delete, commands.SoftDelete]
VOLUMES = [[], [], [], [], ["brought"], ["root brought"], ["root made doomed", "brought doomed"], ["made doomed"]]
VOLUMES += [[], ["root brought agent"], ["root brought quiesce", "brought"], ["shared"], ["shared"]]
GROUPS = [("affinity", None), ("anti-affinity", None), ("anti-affinity", 2), ("soft-affinity", None)]


class Workload:
    def __init__(self, simulation, *, hosts_fail):
        self.simulation, self.cloud, self.users = simulation, simulation.cloud, simulation.users
        self.world, self.random = simulation.world, simulation.world.random
        self.hosts_fail = hosts_fail
        self.flavors = list(FLAVORS)
        for policy, max_per_host in GROUPS:
            self.users.create_group(policy, max_per_host)

    def do(self):
        users, random = self.users, self.random
        alive = [server_id for server_id in users.servers if server_id not in users.deleted]
        if random.random() * POPULATION >= len(alive) - POPULATION / 2:
            self._create()
            return
        # Mostly one that is free to be asked.
        for server in map(self.cloud.server, random.sample(alive, 4)):
            if not server.task_state:
                break
        self.simulation.write_to_disk(server.id)
        if server.deleted_at or (server.vm_state is VmState.ERROR and not server.claim_id) or random.random() < 0.04:
            users.ask(server.id, commands.Delete)
            users.deleted.add(server.id)
        elif server.vm_state is VmState.RESIZED and random.random() < 0.9:
            users.say(server.id, random.choice([commands.CONFIRM, commands.REVERT]))
        elif random.random() < 0.02:
            self._do_something_rare(server)
        elif allowed := [kind for kind in KINDS if server.vm_state in kind.allowed_in]:
            self._ask(server, random.choice(allowed))

    def evacuate(self, host):
        for server in self.cloud.servers().values():
            if server.host == host.name and (choice := self.random.random()) < 0.8:
                if choice < 0.2 or server.vm_state not in commands.Evacuate.allowed_in:
                    self.users.recover(server.id)
                else:
                    self._ask(server, commands.Evacuate)

    def _create(self):
        random = self.random
        group_id = random.choice(list(self.users.groups)) if random.random() < 0.35 else None
        requests, servers_in_each = random.choice([(1, 1)] * 4 + [(3, 1), (1, 3)])
        for _ in range(requests):
            ports = {"new_ports": random.choice([0, 0, 1, 2]), "bring_port": random.random() < 0.1}
            wishes = {"group_id": group_id, "volumes": random.choice(VOLUMES), **ports}
            if servers_in_each > 1 and "shared" in wishes["volumes"]:
                # The API does not give one existing volume to several new servers.
                wishes["volumes"] = []
            if len(self.users.servers) % 3 == 0:
                wishes["local_disks"] = (LocalDisk(name="root", tag="system"),)
            for server_id in self.users.create_several(servers_in_each, random.choice(self.flavors), **wishes):
                self._interrupt_at_times(server_id)

    def _ask(self, server, kind):
        random, options = self.random, {}
        if kind is commands.Resize:
            least_disk = 0 if server.image.on_volume else server.flavor.root_gb
            others = [flavor for flavor in self.flavors if flavor != server.flavor and flavor.root_gb >= least_disk]
            options["flavor"] = random.choice(others)
        elif kind is commands.Rebuild:
            options["image"] = server.image if server.image.on_volume else Image(id=random.choice("xy"))
        elif kind is commands.Rescue and server.image.on_volume:
            options["image"] = Image(id="x")
        elif kind is commands.AttachVolume and self.users.shared_volume not in [each.id for each in server.volumes]:
            options["words"] = random.choice(["brought", "shared"])
        elif kind is commands.Evacuate:
            options["arrive_stopped"] = random.random() < 0.3
        if (kind.move or kind is commands.Unshelve) and kind is not commands.Resize and random.random() < 0.15:
            options |= {"host": random.choice(self.cloud.hosts).name, "forced": random.random() < 0.5}
        if kind.move and len(self.cloud.cell_databases) > 1 and random.random() < 0.7:
            options["cell_scope"] = CellScope.ANY if issubclass(kind, commands.ColdMove) else CellScope.PEERS
            if "host" not in options and random.random() < 0.5:
                # The weigher would keep most moves in their cell.
                here = [site for site in self.cloud.sites().values() if site.host == server.host]
                own = [site for site in self.cloud.sites().values() if here and site.cell == here[0].cell]
                options["failed_nodes"] = [site.node_id for site in own]
        if not self.users.ask(server.id, kind, **options):
            return
        self._interrupt_at_times(server.id)
        self._soon(self.simulation.write_to_disk, server.id)
        if kind.kind in commands.DEVICE_CHANGES and random.random() < 0.4:
            self._soon(self.users.ask, server.id, random.choice(list(commands.DEVICE_CHANGES.values())))
        if kind is commands.LiveMigrate and random.random() < 0.4:
            self._soon(self.users.say, server.id, random.choice([commands.ABORT, commands.FORCE_COMPLETE]))

    def _do_something_rare(self, server):
        if group := self.users.groups.get(server.group_id):
            self.users.delete_group(server.group_id)
            self.users.create_group(group["policy"], group["max_per_host"])
        elif self.hosts_fail:
            self.users.reset_state(server.id, self.random.choice([VmState.ACTIVE, VmState.ERROR]))

    def _interrupt_at_times(self, server_id):
        if self.random.random() < 0.12:
            self._soon(self.users.ask, server_id, self.random.choice(INTERRUPTIONS))

    def _soon(self, action, *arguments):
        self.world.after(self.random.uniform(0, 0.6), functools.partial(action, *arguments))
