"""Automatic recovery in chaos: the operator only repairs hosts, and no healthy host may be fenced."""

import math
import time
from types import MappingProxyType

from harness import until
from tests.distributed.chaos import checks
from tests.distributed.chaos.fences import DEVICE_FAULTS, FENCE_SECONDS, FencesAndPowerCuts


class Recoveries(FencesAndPowerCuts):
    """A host's daemon hangs until recovery has judged the host. Then the host is cut off, with a faulty device."""

    CONFIG = "[recovery]\nauto_evacuate = true\ndelay = 10\n"
    # The hosts share no storage. Without this no server could move, so no host would ever be fenced.
    METADATA = MappingProxyType({"wharfinger:discard_disks": "true"})

    def __init__(self, cloud, history, rng):
        super().__init__(cloud, history, rng)
        # No client deletes this server, so its host always has one that could move.
        self._server_id = cloud.admin.boot(metadata=dict(self.METADATA))["id"]
        history.created.add(self._server_id)
        self._expected_fences = set()

    def run(self, ended):
        super().run(ended)
        self._check_no_other_fence()

    def _cut(self, _, ended):
        host = self.cloud.hosts[self._read(f"/servers/{self._server_id}")["server"][checks.HOST]]
        self.history.power_back_at[host.name] = math.inf
        self.history.note_fault("hung host daemon", host.name)
        until(lambda: self._hang(host), FENCE_SECONDS)
        self._check_no_other_fence()

        switch, seconds = DEVICE_FAULTS[kind := self.rng.choice(sorted(DEVICE_FAULTS))]
        with host.switched("cut"):
            with host.switched(switch):
                self.history.note_fault("cut off", host.name)
                until(lambda: self._state(host) == "fencing", FENCE_SECONDS, interval=0.5)
                self.history.note_fault(kind, host.name)
                self._kill_conductors(self.rng.sample(self._conductors, self.rng.randint(1, 2)))
                time.sleep(seconds)
            until(lambda: self._state(host) in ("fenced", "stuck") and self._has_left(host), FENCE_SECONDS, interval=1)
            self.history.note_fault("automatic recovery", host.name)
            self._expected_fences |= {fence["id"] for fence in self._fences() if fence["host"] == host.name}
        self._bring_back(host, ended)

    def _hang(self, host):
        """Returns whether the host was found alive. Another fault may replace the daemon first."""
        pid = self.cloud.pid(host.name)
        with self.cloud.paused(host.name):
            until(lambda: self.cloud.pid(host.name) != pid or self._state(host) == "alive", FENCE_SECONDS, interval=1)
            return self.cloud.pid(host.name) == pid

    def _state(self, host):
        self._note_lodgers(host)
        return self._read(f"/wharfinger/recovery?host={host.name}")["recovery"]["hosts"][0]["state"]

    def _has_left(self, host):
        server = self._read(f"/servers/{self._server_id}")["server"]
        return server[checks.HOST] != host.name and server["status"] == "ACTIVE"

    def _check_no_other_fence(self):
        others = [fence for fence in self._fences() if fence["id"] not in self._expected_fences]
        assert not others, f"A healthy host was fenced: {others}"

    def _fences(self):
        return self._read("/wharfinger/fences")["fences"]

    def _read(self, path):
        return self._insist(self.cloud.admin.compute, "GET", path)
