"""The fence device of each simulated host, and the faults of those devices.

A device obeys its host's switches `fail/fence` and `hold/fence`, as the fake driver's does.
"""

from wharfinger.apidb.hosts import fences
from wharfinger.apidb.records.server import Request
from wharfinger.common.fence_agent import DeviceError, FenceAgent
from wharfinger.conductor.fencing.devices import Device, Devices

HANG_SECONDS = 60


class FenceDevice(FenceAgent):
    def __init__(self, cloud, host):
        self.cloud, self.world, self.host = cloud, cloud.world, host
        # The host whose power it really controls.
        self.wired_to = host
        # Seconds from a power-off until the power is off, and from a reading until the conductor has it.
        self.off_after = self.answer_after = 0
        # It accepts a power-off, and does nothing.
        self.is_stuck = False
        # When each power-off was received.
        self.power_offs = []

    @property
    def identity(self):
        return self.host.name

    def is_off(self, deadline):
        self._reach()
        return self.wired_to.off

    def power_off(self, deadline):
        self.world.crash_point("before a power-off")
        deadline.remaining()
        self._reach()
        self.world.log(f"the device of {self.host.name} gets a power-off")
        self.power_offs.append(self.world.now)
        self.world.counts["power-offs"] += 1
        if not self.is_stuck:
            self.world.after(self.off_after, self._cut_power)
        self.world.crash_point("after a power-off")

    def _cut_power(self):
        if not self.wired_to.off:
            self.cloud.power_off(self.wired_to)

    def _reach(self):
        hangs = (self.host.path / "hold" / "fence").exists()
        self.world.running.job_seconds = HANG_SECONDS if hangs else self.answer_after
        if hangs or (self.host.path / "fail" / "fence").exists():
            raise DeviceError("The device is broken.")


class FenceDevices(dict):
    """By host name. Delete an entry to leave a host without a device."""

    def __init__(self, cloud):
        super().__init__({host.name: FenceDevice(cloud, host) for host in cloud.hosts})
        self.cloud = cloud

    def request(self, name, *, automatic=False):
        world, host_id = self.cloud.world, self.cloud.host(name).id
        world.log(f"a fence of {name} is requested")
        fence_id, request = world.new_id(), Request(id="req", user_id=None, project_id=None, now=world.database_now)
        return self.cloud.write(
            lambda db: fences.request_fence(db, fence_id, host_id, request, automatic=automatic, reason="")
        )

    def last(self, name):
        return self.cloud.read(lambda db: fences.find_fence(db, name))

    def __call__(self):
        devices = Devices()
        devices.by_host = {name: Device(agent, {}) for name, agent in self.items()}
        return devices
