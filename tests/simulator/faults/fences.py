"""Faults of fence devices and of the conductors that call them, and storms in which an operator fences hosts."""

import functools

from tests.simulator.faults import hangs
from tests.simulator.host import is_live
from tests.simulator.storm import LONGEST_FAULT, STORM_SECONDS, Storm
from tests.simulator.world import FaultRates, require
from wharfinger.apidb.hosts import fences
from wharfinger.apidb.hosts.fences import FenceStatus

LOOK_SECONDS = 0.5


class FenceFaults:
    """Each fault takes a host, or else chooses one."""

    def __init__(self, simulation):
        self.cloud, self.world, self.random = simulation.cloud, simulation.world, simulation.world.random
        self.faults = [self.fail, self.hang, self.answer_late, self.act_late, self.ignore]
        self.faults += [self.kill_conductor, self.stall_conductor]

    def fail(self, host=None):
        self._switch(host, "fail/fence")

    def hang(self, host=None):
        self._switch(host, "hold/fence")

    def answer_late(self, host=None):
        self._set(host, "answer_after", self.random.uniform(1, LONGEST_FAULT))

    def act_late(self, host=None):
        self._set(host, "off_after", self.random.uniform(1, 10))

    def ignore(self, host=None):
        self._set(host, "is_stuck", True)

    def kill_conductor(self, host=None):
        def plan(point):
            if point == chosen:
                self.world.crash_plan = lambda point: False
                self.world.counts["deaths in a fence"] += 1
            return point == chosen

        chosen, self.world.crash_plan = self.random.choice(["before a power-off", "after a power-off"]), plan

    def stall_conductor(self, host=None):
        point = self.random.choice(["before a power-off", "after a power-off"])
        hangs.at_next(self.world, point, self.cloud.processes, self.random.uniform(1, LONGEST_FAULT))

    def _switch(self, host, name):
        host = host or self.random.choice(self.cloud.hosts)
        self.world.log(f"{host.name} gets {name}")
        host.switch(name, True)
        self.world.after(self.random.uniform(1, LONGEST_FAULT), lambda: host.switch(name, False))

    def _set(self, host, name, value):
        device = self.cloud.fence_devices[(host or self.random.choice(self.cloud.hosts)).name]
        self.world.log(f"the device of {device.host.name} gets {name} = {value}")
        setattr(device, name, value)
        self.world.after(self.random.uniform(1, LONGEST_FAULT), lambda: setattr(device, name, 0))


class FenceStorm(Storm):
    """Besides the usual faults, hosts are cut off with their guests running, and fenced through faulty devices.

    The operator evacuates a host only on the word of its fence, so a fence that is wrong makes two guests run.
    """

    FLAG = "--fences "
    CONFIG = "[fencing]\ntimeout = 25\ndevice_timeout = 5\n"

    def __init__(self, world):
        super().__init__(world)
        self.hosts_fail = True
        self._in_hand = set()

    def choose(self, faults):
        # That fault powers a host on and clears its forced-down flag, whatever else is being done to the host.
        return super().choose([fault for fault in faults if fault.__name__ != "_power_off"])

    def _storm(self):
        self.fence_faults = FenceFaults(self.simulation)
        for _ in range(8):
            self.world.after(self.random.uniform(0, STORM_SECONDS - 10), self._lose_host)
        super()._storm()

    def _calm(self):
        self.world.fault_rates, self.world.crash_plan = FaultRates(), lambda point: False
        self.cloud.until(lambda: not self._in_hand, 300)
        super()._calm()

    def _lose_host(self):
        host = self.random.choice(self.cloud.hosts)
        if host.name in self._in_hand:
            return
        self._in_hand.add(host.name)
        if self.random.random() < 0.8:
            self.world.log(f"{host.name} is cut off")
            host.switch("cut", True)
        self.world.after(self.random.choice([0, 15]), functools.partial(self._fence, host))

    def _fence(self, host):
        for fault in self.random.sample(self.fence_faults.faults, self.random.randint(0, 2)):
            fault(host)
        self.cloud.fence_devices.request(host.name)
        self._await_fence(host)

    def _await_fence(self, host):
        fence = self.cloud.fence_devices.last(host.name)
        if not fence.finished_at:
            self.world.after(LOOK_SECONDS, lambda: self._await_fence(host))
            return
        self.world.log(f"the fence of {host.name} is {fence.status}. {fence.cause}")
        self.world.counts[f"fences {fence.status}"] += 1
        if fence.status is FenceStatus.CONFIRMED:
            self.work.evacuate(host)
        else:
            require(fence.cause, "A fence has ended with no cause.")
        # A device that acts late has done so by then.
        self.world.after(self.random.uniform(10, 25), lambda: self._repair(host, fence))

    def _repair(self, host, fence):
        if fence.status is FenceStatus.CONFIRMED:
            live = [guest for guest in host.guests().values() if is_live(guest)]
            require(not live, f"A guest runs on {host.name}, which is fenced.")
        self.world.log(f"{host.name} is repaired")
        host.switch("cut", False)
        if host.off:
            host.switch("off", False)
        self.world.after(self.random.choice([0, 5]), lambda: self._lift(host))

    def _lift(self, host):
        self.users.set_service(host, forced_down=False)
        require(not any(f.host == host.name for f in self.cloud.read(fences.load_standing)), "A fence was not lifted.")
        self._in_hand.discard(host.name)
