"""The fence agent `fake`, which cuts the power of a fake host by creating `off` in its folder."""

import contextlib
import os
import time
from collections.abc import Mapping
from pathlib import Path

import msgspec

from wharfinger.common.fence_agent import Deadline, DeviceError, FenceAgent, read_settings
from wharfinger.drivers.base import HypervisorUnavailable
from wharfinger.drivers.fake.machine import HOLD_POLL_SECONDS, Machine


class _Settings(msgspec.Struct):
    path: str


class FakeFenceDevice(FenceAgent):
    def __init__(self, settings: Mapping[str, str]) -> None:
        self._machine = Machine(Path(read_settings(settings, _Settings).path))

    @property
    def identity(self) -> str:
        return os.path.realpath(self._machine.root)

    def is_off(self, deadline: Deadline) -> bool:
        self._reach(deadline)
        try:
            # This also stops the guests, if `off` was created by hand and the host's daemon is dead.
            self._machine.require_power()
        except HypervisorUnavailable:
            return True
        return False

    def power_off(self, deadline: Deadline) -> None:
        self._reach(deadline)
        self._machine.cut_power()
        with contextlib.suppress(HypervisorUnavailable):
            self._machine.require_power()

    def _reach(self, deadline: Deadline) -> None:
        while self._machine.holds("fence"):
            time.sleep(min(HOLD_POLL_SECONDS, deadline.remaining()))
        deadline.remaining()
        if not self._machine.root.is_dir():
            raise DeviceError(f"There is no fake host in {self._machine.root}.")
        if self._machine.fails("fence"):
            raise DeviceError("The fake fence device was told to fail.")
