"""Hosts that are cut off with their guests running, and are fenced through devices that fail, hang or answer late."""

import itertools
import math
import time

from harness import until
from tests.distributed.chaos import hosts
from tests.distributed.chaos.faults import PowerCuts

# In order: the switch of the device, and the range of seconds for which it is set. A call is given up after 20 s.
DEVICE_FAULTS = {
    "fence hangs": ("hold/fence", (23, 26)),
    "fence fails": ("fail/fence", (3, 6)),
    "fence is late": ("hold/fence", (4, 10)),
}
FENCE_SECONDS = 600


class FencesAndPowerCuts(PowerCuts):
    """Two of three incidents are fences. The operator evacuates such a host only on the word of its fence."""

    def __init__(self, cloud, history, rng):
        super().__init__(cloud, history, rng)
        self._incidents = itertools.cycle([self._cut_off, self._cut_off, super()._cut])
        self._conductors = sorted(path.name for path in (cloud.dir / "pids").glob("conductor*"))

    def _cut(self, host, ended):
        next(self._incidents)(host, ended)

    def _cut_off(self, host, ended):
        self.history.power_back_at[host.name] = math.inf
        with host.switched("cut"):
            self.history.note_fault("cut off", host.name)
            self._note_lodgers(host)
            self._fence_with_faults(host)
            until(lambda: self._is_fenced(host), FENCE_SECONDS, interval=0.5)
            assert not hosts.running(host), f"{host.name} is fenced, and its guests are running."
            self.history.note_fault("confirmed fence", host.name)
            self._evacuate(host, ended)
            self._note_lodgers(host)
        self._bring_back(host, ended)

    def _bring_back(self, host, ended):
        """As the manual says: the power first, and then the service."""
        host.clear("off")
        ended.wait(self.rng.uniform(0, 5))
        self._insist(
            self.cloud.admin.compute, "PUT", f"/os-services/{self.service_ids[host.name]}", {"forced_down": False}
        )
        self.history.last_fault_at = self.history.power_back_at[host.name] = time.monotonic()
        self.history.note(f"{host.name} has power again")

    def _fence_with_faults(self, host):
        """The conductors are killed while the device holds up the fence, and again once its power-off is sent."""
        previous = None
        for kind, (switch, seconds) in DEVICE_FAULTS.items():
            host.set(switch)
            self.history.note_fault(kind, host.name)
            if previous:
                host.clear(previous)
                self._kill_conductors(self.rng.sample(self._conductors, 1))
            else:
                self._request(host)
            time.sleep(self.rng.uniform(*seconds))
            previous = switch
        host.clear(previous)
        until(lambda: (fence := self._last_fence(host))["sent_at"] or fence["finished_at"], FENCE_SECONDS, interval=0.2)
        self._kill_conductors(self._conductors)

    def _kill_conductors(self, names):
        for name in names:
            self.cloud.kill(name)
            self.history.note_fault("kill in a fence", name)

    def _is_fenced(self, host):
        fence = self._last_fence(host)
        if fence["finished_at"] and fence["status"] != "confirmed":
            self.history.note(f"The fence of {host.name} is {fence['status']}: {fence['cause']}")
            self._request(host)
        return fence["in_force"]

    def _request(self, host):
        self._insist(self.cloud.admin.compute, "POST", "/wharfinger/fences", {"host": host.name})

    def _last_fence(self, host):
        return self._insist(self.cloud.admin.compute, "GET", f"/wharfinger/fences/{host.name}")["fence"]
