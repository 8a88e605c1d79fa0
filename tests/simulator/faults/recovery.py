"""Storms in which automatic recovery is on, and nobody fences or evacuates by hand."""

from tests.simulator.faults.fences import FenceFaults
from tests.simulator.storm import STORM_SECONDS, Storm
from tests.simulator.world import FaultRates, require
from wharfinger.apidb.hosts import fences
from wharfinger.conductor.recovery.decision import FRESH_SECONDS
from wharfinger.conductor.recovery.facts import USER_ID

LOOK_SECONDS = 0.5
# The longest that a device takes to obey.
LATEST_POWER_OFF = 11


class RecoveryStorm(Storm):
    """Hosts are cut off or lose power, one at a time, while devices and the control plane fail as in other storms.

    In the runs in which no host fails, nothing may be fenced. No owner allows the loss of disks, so all data must last.
    """

    FLAG = "--recovery "
    CONFIG = "[fencing]\ntimeout = 25\ndevice_timeout = 5\n[recovery]\nauto_evacuate = true\ndelay = 5\n"

    def __init__(self, world):
        super().__init__(world)
        self._lost = None
        self._fence_ids = set()
        # When each host was last without its power or its network.
        self._dark_at = {}

    def adjust(self, layout):
        """Mostly a cloud in which servers can move, since otherwise nothing is ever fenced."""
        return layout | {"shared": layout["shared"] or self.random.random() < 0.8, "vcpus": max(layout["vcpus"], 40)}

    def choose(self, faults):
        # In that fault an operator forces the host down and evacuates it.
        return super().choose([fault for fault in faults if fault.__name__ != "_power_off"])

    def _storm(self):
        self.fence_faults = FenceFaults(self.simulation)
        self.watch_fences()
        for moment in range(5, STORM_SECONDS - 10, 5):
            self.world.after(moment, self._lose_host if self.hosts_fail else self._silence_daemon)
        super()._storm()

    def _calm(self):
        self.world.fault_rates, self.world.crash_plan = FaultRates(), lambda point: False
        self.cloud.until(lambda: not self._lost, 300)
        super()._calm()

    def _afterwards(self):
        self._calm()
        self.break_network()
        automatic = (item for item in self.cloud.operations() if item.user_id == USER_ID)
        self.world.counts.update(f"automatic evacuations {item.result}" for item in automatic)

    def watch_fences(self):
        now = self.world.now
        for fence in self.cloud.read(lambda db: fences.load_latest(db, None, 10)):
            if fence.id not in self._fence_ids:
                self._fence_ids.add(fence.id)
                self.world.counts["automatic fences"] += 1
                excused = now - self._dark_at.get(fence.host, 0) <= FRESH_SECONDS + 2 * LOOK_SECONDS
                require(excused, f"{fence.host} is healthy, and its fence was requested.")
        # Only now, so that a fence's own power-off does not excuse it.
        self._dark_at |= {host.name: now for host in self.cloud.hosts if host.off or (host.path / "cut").exists()}
        self.world.after(LOOK_SECONDS, self.watch_fences)

    def _silence_daemon(self):
        """For long enough to be fenced, if silence were all that it takes."""
        if self.random.random() < 0.2:
            self.cloud.processes[self.random.choice(self.cloud.hosts).name].kill("for a long time", 30)

    def _lose_host(self):
        if self._lost:
            return
        host = self._lost = max(self.random.sample(self.cloud.hosts, 2), key=lambda host: len(host.guests()))
        if self.random.random() < 0.7:
            self.world.log(f"{host.name} is cut off")
            host.switch("cut", True)
        else:
            self.cloud.power_off(host)
        for fault in self.random.sample(self.fence_faults.faults, self.random.randint(0, 2)):
            self.world.after(self.random.uniform(10, 20), lambda fault=fault: fault(host))
        self._await_recovery(self.world.now + self.random.choice([20, 100, 100, 100]))

    def _await_recovery(self, deadline):
        if self.cloud.sites()[self._lost.name].forced_down:
            self.world.after(self.random.uniform(0, 15), self._repair)
        elif self.world.now > deadline:
            self._repair()
        else:
            self.world.after(1, lambda: self._await_recovery(deadline))

    def _repair(self):
        """The network may return at any moment. The operator waits with the power until no fence can cut it again."""
        host, cloud = self._lost, self.cloud
        host.switch("cut", False)
        fence, device = cloud.fence_devices.last(host.name), cloud.fence_devices[host.name]
        fencing = (fence and fence.active_for) or self.world.now < max(device.power_offs, default=0) + LATEST_POWER_OFF
        if not fencing:
            if host.off:
                self.world.log(f"{host.name} is powered on")
                host.switch("off", False)
            elif cloud.sites()[host.name].up:
                self.users.set_service(host, forced_down=False)
                self._lost = None
                return
        self.world.after(2, self._repair)

    def break_network(self):
        """Several hosts are cut off within a few seconds, while the control plane has trouble of its own."""
        working = [host for host in self.cloud.hosts if not host.off]
        if len(working) < 2:
            return
        before, cut = (
            set(self._fence_ids),
            self.random.sample(working, self.random.randint(2, max(2, len(working) - 1))),
        )
        self.world.log(f"the network of {[host.name for host in cut]} fails")
        for host in cut:
            self.world.after(self.random.uniform(0, 8), lambda host=host: host.switch("cut", True))
        self.world.after(self.random.uniform(0, 30), self.random.choice(self.infrastructure_faults.faults))
        self.world.run(50)
        for host in cut:
            self.world.after(self.random.uniform(0, 3), lambda host=host: host.switch("cut", False))
        self.world.run(20)
        require(self._fence_ids == before, "A fault of the network has caused a fence.")
