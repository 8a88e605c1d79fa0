"""One seeded run: random work under random faults, then calm."""

import functools
import logging
import re

from tests.simulator.checks import usage
from tests.simulator.checks.invariants import UNKNOWN_GUEST
from tests.simulator.cinder import EXPORT_TIMEOUT
from tests.simulator.faults import child_providers, crashes, hangs
from tests.simulator.faults.infrastructure import InfrastructureFaults
from tests.simulator.neighbours import LATEST_EFFECT, ROUTED
from tests.simulator.simulation import simulation
from tests.simulator.workload import Workload
from tests.simulator.world import LONGEST_DELAY, FaultRates, Violation, World, require
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.protocol.messages import Report

STORM_SECONDS = 90
REQUESTS = 400
LONGEST_FAULT = 30
SETTLE_SECONDS = 60
# Each run draws its own mix, since a fault that is always on hides the bugs that need its absence.
CHANCES = {
    "loss": [0, 0.02, 0.2],
    "repeat": [0, 0.1, 0.4],
    "delay": [0, 0.03, 0.2],
    "crash": [0, 0.005, 0.03],
    "database": [0, 0.02],
    "neighbour": [0, 0.05, 0.3],
    "proxy": [0, 0, 0.1],
    "link": [0, 0.2, 0.5],
}
# No host shares its storage, all do, or only some.
SHARING = [False, True, ("host1", "host2", "host3")]
STEPS = ["image", "spawn", "destroy", "send", "receive", "listen", "live", "snapshot", "start", "stop", "plug"]
STEPS.append("freeze")


def simulate(seed, trace=False, kind=None):
    """Raises Violation if the promise is broken. Returns the world, for its counts."""
    world = World(seed, trace)
    logging.getLogger("wharfinger").propagate = trace
    try:
        (kind or Storm)(world).blow()
    except Exception as error:
        replay = f"python -m tests.simulator --trace {kind.FLAG if kind else ''}{seed}"
        raise Violation(f"At {world.now - world.began:.3f} s: {error!r}\nReplay it with: {replay}") from error
    finally:
        logging.getLogger("wharfinger").propagate = True
    return world


class Storm:
    # More text for the conductor's file.
    CONFIG = ""

    def __init__(self, world):
        self.world, self.random = world, world.random
        # With only the control plane failing, and room for all, no user may see an error.
        self.hosts_fail = self.random.random() < 0.75

    def blow(self):
        choice = self.random.choice
        hosts, cells = choice([(2, 1), (4, 1), (4, 2), (6, 2)])
        layout = {"hosts": hosts, "cells": cells, "replicas": choice([1, 2]), "shared": choice(SHARING)}
        layout |= {"shelved_offload_time": choice([0, 0, 5, -1]), "resize_confirm_window": choice([0, 0, 8])}
        layout |= {"reclaim_instance_interval": choice([6, 1000])}
        layout |= {"control_config": f"{self.CONFIG}[conductor]\nport_refresh_interval = 25"}
        if audited := self.world.seed % 4 == 3:
            layout["control_config"] = usage.CONFIG + layout["control_config"]
        if guests_crash := self.world.seed % 10 == 9:
            layout["control_config"] += crashes.CONFIG
        if self.hosts_fail:
            layout |= {"vcpus": choice([8, 25, 60]), "outage_timeout": choice([15, 40])}
        else:
            layout |= {"vcpus": 500}
        with simulation(self.world, **self.adjust(layout)) as self.simulation:
            self.cloud, self.users = self.simulation.cloud, self.simulation.users
            self.work = Workload(self.simulation, hosts_fail=self.hosts_fail)
            self.infrastructure_faults = InfrastructureFaults(self.simulation)
            if choice([False, True]):
                self.cloud.make_ports_wait_for_guests()
            if self.hosts_fail and choice([False, False, True]):
                self._use_a_routed_network()
            self.users.publishes_names = choice([False, False, True])
            if cells > 1:
                self._change_peers()
            self._leave_a_stranger()
            if self.world.seed % 7 == 0:
                self._use_child_providers()
            guest_crashes = crashes.GuestCrashes(self.simulation)
            for _ in range(80 if guests_crash else 0):
                self.world.after(self.random.uniform(0, STORM_SECONDS + LONGEST_FAULT), guest_crashes.crash_one)
            self._storm()
            self._afterwards()
            if guests_crash:
                guest_crashes.check()
            if audited:
                usage.check_exists_events(self.cloud)
            self.world.counts.update(f"{item.kind} {item.result}" for item in self.cloud.operations())

    def adjust(self, layout):
        return layout

    def _afterwards(self):
        self._calm()
        if self.random.choice([False, True]):
            self.infrastructure_faults.check_that_no_host_is_blamed()
        self._name_anothers_server()

    def _change_peers(self):
        """The cells are peers for one half of the storm."""
        at_first = self.random.choice([False, True])
        self.cloud.set_peers(at_first)
        self.world.after(STORM_SECONDS / 2, lambda: self.cloud.set_peers(not at_first))

    def _use_a_routed_network(self):
        names = [host.name for host in self.cloud.hosts]
        for part in (names[: len(names) // 2], names[len(names) // 2 :]):
            self.cloud.add_segment(*part, in_placement=self.random.random() < 0.8)
        self.users.network_id = ROUTED

    def _leave_a_stranger(self):
        host = self.cloud.hosts[0]
        host.put_guest(UNKNOWN_GUEST, {"vcpus": 1, "memory_mb": 1, "running": False})
        self.cloud.until(lambda: self.cloud.sites()[host.name].in_doubt)
        self.users.settle_doubts(host)

    def _use_child_providers(self):
        service = child_providers.ChildProviders(self.cloud, ample=not self.hosts_fail)
        self.work.flavors += child_providers.FLAVORS
        for _ in range(40):
            self.world.after(self.random.uniform(0, STORM_SECONDS), service.change)

    def _storm(self):
        self.world.fault_rates = FaultRates(**{fault: self.random.choice(odds) for fault, odds in CHANCES.items()})
        self.world.log(str(self.world.fault_rates))
        faults = [self._kill, self._cut_off, self._stop_database, self._wipe_cell, self._shut_guest_down]
        faults += [self._slow_array, self._repeat_export, self._delete_attachments] * 2
        faults += [self._slow_neighbour, self._spoil_snapshots, self._lose_an_event, self._make_trunk]
        faults += [self._hang] * 2
        faults += [*self.infrastructure_faults.faults, self.infrastructure_faults.boot_large_servers]
        if self.hosts_fail:
            faults += (
                [self._fail_step] * 4 + [self._power_off] * 2 + [self._disable, self._refuse_host, self._delete_port]
            )
            faults += [self._disable_when_proposed] * 2
            faults.append(self._unmount)
            faults += [self._fail_journal, self._lose_journals_tail] * 2
            self.world.fault_rates.disk = self.random.choice([0, 0.03])
            if self.cloud.outage_timeout < LONGEST_FAULT:
                self._cut_off_when_started()
        faults = self.choose(faults)
        for _ in range(REQUESTS):
            self.world.after(self.random.uniform(0, STORM_SECONDS), self.work.do)
        for _ in range(self.random.choice([3, 12, 25])):
            self.world.after(self.random.uniform(0, STORM_SECONDS), self.random.choice(faults))
        self.world.run(STORM_SECONDS)

    def choose(self, faults):
        return self.random.sample(faults, self.random.randint(2, len(faults)))

    def _calm(self):
        cloud = self.cloud
        self.world.fault_rates, self.world.after_call = FaultRates(), lambda reply: None
        self.world.loss_plan = lambda message: False
        hangs.call_off(self.world)
        self.world.run(max(LONGEST_FAULT + 5, LONGEST_DELAY))
        for host in cloud.hosts:
            differences = self.users.accept(host)
            require(host.was_wiped or not differences, f"{host.name} has not changed, but differs: {differences}")
        dead = cloud.hosts[-1] if self.hosts_fail and self.random.random() < 0.4 else None
        if dead:
            for _ in range(30):
                self.world.after(self.random.uniform(0, 0.5), self.work.do)
            self.world.run(0.5)
            cloud.power_off(dead)
        self.world.log("calm")
        # What waits on a host that is dead for good fails only at its deadline, and a move has several steps.
        self.simulation.await_settled(SETTLE_SECONDS + (cloud.outage_timeout if dead else 0))
        if dead:
            self._give_up_on(dead)
        if not self.hosts_fail:
            faults = [server.fault for server in cloud.servers().values() if server.vm_state is VmState.ERROR]
            ours = [fault for fault in faults if not re.search("Affinity|never created", fault.message)]
            require(not ours, f"Our own outage became a user's error: {ours[:1]}")

    def _name_anothers_server(self):
        """A host lists a guest of a server that it has never held, and that server's owner notices nothing."""
        cloud, liar = self.cloud, self.cloud.hosts[0]
        held = {claim.server_id for claim in cloud.claims() if claim.host_id == liar.id}
        held |= {move.server_id for move in cloud.migrations() if liar.name in (move.source_host, move.dest_host)}
        idle = (item for item in cloud.servers().values() if item.vm_state is VmState.ACTIVE and not item.task_state)
        if server_id := next((server.id for server in idle if server.id not in held), None):
            self.world.log(f"{liar.name} lists {server_id[:8]} as a guest of its own")
            self.world.after_step = lambda: None
            liar.put_guest(server_id, {"vcpus": 1, "memory_mb": 1, "running": False})
            cloud.until(lambda: cloud.sites()[liar.name].in_doubt)
            self.users.ask(server_id, commands.Stop)
            self.world.run(5)
            require(cloud.server(server_id).vm_state is VmState.STOPPED, f"{liar.name} has stalled another's server.")

    def _give_up_on(self, dead):
        """What an operator does about a host that is dead for good leaves nothing of it."""

        def users_of_dead():
            return sorted(
                {claim.server_id for claim in cloud.claims() if claim.host_id == dead.id and not claim.releasing}
            )

        cloud, users = self.cloud, self.users
        users.set_service(dead, forced_down=True)
        self.world.run(10)
        for server_id in users_of_dead():
            if cloud.server(server_id).host != dead.name:
                users.say(server_id, commands.CONFIRM)
            elif not users.ask(server_id, commands.Evacuate):
                users.say(server_id, commands.REVERT)
        self.simulation.await_settled(SETTLE_SECONDS)
        for server_id in users_of_dead():
            users.ask(server_id, commands.Delete)
        self.world.run(5)
        cloud.abandoned_disks |= {f"{c.server_id}_{c.disks_id}" for c in cloud.claims() if c.host_id == dead.id}
        users.remove(dead)
        self.simulation.await_settled(SETTLE_SECONDS)
        cloud.until(lambda: dead.name not in cloud.sites(), 5)

    def _for_a_while(self, what, switch):
        self.world.log(what)
        switch(True)
        self.world.after(self.random.uniform(0.5, LONGEST_FAULT), lambda: switch(False))

    def _kill(self):
        process = self.random.choice(list(self.cloud.processes.values()))
        process.kill("by a signal", self.random.uniform(0, LONGEST_FAULT))

    def _hang(self):
        names = [name for name in self.cloud.processes if not name.startswith("host")]
        point = self.random.choice([None, *hangs.POINTS])
        if point:
            # A later call is put right only if its conductor lives to tell of it, which a storm does not promise.
            longest = LATEST_EFFECT if point == "before a call to a neighbour" else hangs.LONGEST
            hangs.at_next(self.world, point, names, self.random.uniform(1, longest))
        else:
            hangs.between_steps(self.cloud.processes[self.random.choice(names)], self.random.uniform(1, LONGEST_FAULT))

    def _cut_off(self):
        name = self.random.choice(["top", *self.cloud.cell_databases, *self.cloud.processes])
        cut = self.cloud.broker.cut
        self._for_a_while(f"{name} is cut off", lambda on: cut.add(name) if on else cut.discard(name))

    def _stop_database(self):
        name, database = self.random.choice([("the API", self.cloud.api_database), *self.cloud.cell_databases.items()])
        self._for_a_while(f"the database of {name} stops", functools.partial(setattr, database, "down"))

    def _wipe_cell(self):
        cell = self.random.choice(list(self.cloud.cell_databases))
        self.world.log(f"{cell} loses its database")
        self.cloud.wipe_cell_database(cell)

    def _shut_guest_down(self):
        host = self.random.choice(self.cloud.hosts)
        if running := [item for item in host.guests().items() if item[1]["running"]]:
            server_id, guest = self.random.choice(running)
            self.world.log(f"{server_id[:8]} shuts itself down")
            host.put_guest(server_id, guest | {"running": False})

    def _fail_step(self):
        host, switch = self.random.choice(self.cloud.hosts), f"fail/{self.random.choice(STEPS)}"
        self._for_a_while(f"{host.name} gets {switch}", functools.partial(host.switch, switch))

    def _unmount(self):
        host = self.random.choice(self.cloud.hosts)
        self._for_a_while(f"{host.name} loses its mount", host.unmount)

    def _fail_journal(self):
        host = self.random.choice(self.cloud.hosts)
        self._for_a_while(f"the disk of {host.name} fails", functools.partial(host.switch, "fail/journal"))

    def _lose_journals_tail(self):
        def strike():
            if not host.off and self.cloud.wiped_claims == wiped and (host.path / "journal.sqlite").exists():
                self.cloud.processes[host.name].kill("and loses the end of its journal")
                go_back()

        host, wiped = self.random.choice(self.cloud.hosts), set(self.cloud.wiped_claims)
        if (host.path / "journal.sqlite").exists():
            go_back = host.remember_journal()
            self.world.after(self.random.uniform(0, 10), strike)

    def _cut_off_when_started(self):
        """The next destination that starts a guest is not heard from until its move has been given up."""

        def strike(message):
            if not (isinstance(message, Report) and message.power.live):
                return False
            server = self.cloud.server(message.server_id)
            if server.task_state != "resize_finish" or server.claim_id == message.claim_id:
                return False
            name = next(host.name for host in self.cloud.hosts if host.id == message.host_id)
            self.world.log(f"{name} is cut off")
            self.world.loss_plan = lambda message: False
            self.cloud.broker.cut.add(name)
            self.world.after(LONGEST_FAULT + 5, lambda: self.cloud.broker.cut.discard(name))
            return True

        self.world.loss_plan = strike

    def _refuse_host(self):
        name = self.random.choice(self.cloud.hosts).name
        refused = self.random.choice([self.cloud.neutron.unbindable, self.cloud.cinder.unreachable])
        self._for_a_while(f"a neighbour refuses {name}", lambda on: refused.add(name) if on else refused.discard(name))

    def _delete_attachments(self):
        """An operator resets a stopped server's volumes in Cinder, and its owner then starts it."""
        cinder = self.cloud.cinder
        idle = [one for one in self.cloud.servers().values() if one.volumes and one.due_at is None and one.host]
        for server in (one for one in idle if one.vm_state is VmState.STOPPED):
            if self.users.ask(server.id, commands.Start):
                self.world.log(f"the operator deletes the attachments of {server.id[:8]}")
                cinder.remove_all(server.id)

    def _repeat_export(self):
        """An export whose call was repeated is made a second time, long after the first."""

        def look(attached):
            item = attached.volume(link.volume_id)
            item.refresh()
            attached.save(item)

        cinder = self.cloud.cinder
        if exported := [link for link in cinder.attachments.values() if link.host and link.status == "attached"]:
            link = self.random.choice(exported)
            if self.users.with_devices(link.server_id, None, look):
                self.world.log(f"{link.volume_id[:8]} is exported to {link.host} again")
                cinder.export_again(link)

    def _slow_array(self):
        cinder, seconds = self.cloud.cinder, self.random.uniform(5, EXPORT_TIMEOUT - 1)
        self._for_a_while("the array is slow", lambda on: setattr(cinder, "slow_seconds", seconds if on else None))

    def _slow_neighbour(self):
        slow = self.random.choice([self.cloud.neutron, self.cloud.glance, self.cloud.cinder])
        self._for_a_while(f"{slow.section} is slow", functools.partial(setattr, slow, "slow"))

    def _spoil_snapshots(self):
        self._for_a_while("the array fails snapshots", functools.partial(setattr, self.cloud.cinder, "snapshots_fail"))
        for server in self.cloud.servers().values():
            if server.image.on_volume and not (server.task_state or server.deleted_at):
                self.users.ask(server.id, commands.Snapshot)

    def _lose_an_event(self):
        self.world.log("every port changes, and no event says so")
        self.cloud.neutron.rename_network()

    def _make_trunk(self):
        neutron = self.cloud.neutron
        if shown := [
            vif.port_id for one in self.cloud.servers().values() for vif in one.vifs if vif.port_id in neutron.ports
        ]:
            port_id = self.random.choice(shown)
            self.world.log(f"{port_id[:8]} becomes the parent of a trunk")
            neutron.trunk_parents.add(port_id)

    def _delete_port(self):
        ports = self.cloud.neutron.ports
        shown = [(server.id, vif.port_id) for server in self.cloud.servers().values() for vif in server.vifs]
        if shown := [entry for entry in shown if entry[1] in ports]:
            server_id, port_id = self.random.choice(shown)
            self.world.log(f"the owner of {server_id[:8]} deletes a port")
            del ports[port_id]
            self.users.brought_ports.discard(port_id)
            self.users.devices_in_doubt |= self.users.devices_asked[server_id]
            self.users.with_devices(server_id, None, lambda attached: attached.refresh_ports(port_id))

    def _disable_when_proposed(self):
        """The scheduler's next answer is out of date by the time that a conductor reads it."""

        def strike(reply):
            node_ids = [item.node_ids[0] for item in getattr(reply, "proposals", ()) if item.node_ids]
            if names := [name for name, site in self.cloud.sites().items() if site.node_id in node_ids]:
                self.world.after_call = lambda reply: None
                self.world.after(0, functools.partial(self._disable, self.cloud.host(names[0])))

        self.world.after_call = strike

    def _disable(self, host=None):
        host = host or self.random.choice(self.cloud.hosts)
        self._for_a_while(f"{host.name} is disabled", lambda on: self.users.set_service(host, disabled=on))

    def _power_off(self):
        def power_on():
            self.world.log(f"{host.name} is powered on")
            host.switch("off", False)
            if wipe:
                self.world.after(5, lambda: self.users.accept(host))
            self.world.after(self.random.choice([0, 5]), lambda: self.users.set_service(host, forced_down=False))

        def evacuate():
            if host.off and forced:
                self.users.set_service(host, forced_down=True)
            if host.off and self.cloud.reach(host.name) is Reach.DOWN:
                self.work.evacuate(host)

        host, forced = self.random.choice(self.cloud.hosts), self.random.random() < 0.5
        if host.off:
            return
        wipe = host is not self.cloud.hosts[0] and self.random.random() < 0.15
        for claim in self.cloud.claims():
            if wipe and claim.host_id == host.id:
                self.cloud.wiped_claims.add(claim.id)
                self.users.forfeit(claim.server_id)
        self.cloud.power_off(host, wipe=wipe)
        seconds = self.random.uniform(0.5, LONGEST_FAULT)
        self.world.after(seconds, power_on)
        for moment in (self.random.uniform(0, seconds), seconds - self.random.uniform(0, 0.3)):
            self.world.after(moment, evacuate)
