"""A World whose clock replaces the process's clock, so that code which polls or sleeps runs unchanged."""

import contextlib
import threading
import time
from unittest import mock

import greenlet
import time_machine

from tests.simulator.world import Violation, World


class VirtualTimeWorld(World):
    """While `installed`, the `time` and `datetime` modules show the simulated time, and `time.sleep` advances it.

    Each step runs in a greenlet. A step that sleeps, as the fake driver does at `hold/STEP`, is suspended while the
    other steps continue.
    """

    def __init__(self):
        self._traveller = None
        super().__init__(seed=1)
        self.now = self.began = time.time()
        self._test = greenlet.getcurrent()

    @property
    def now(self):
        return self._now

    @now.setter
    def now(self, now):
        self._now = now
        if self._traveller:
            self._traveller.move_to(now)

    @contextlib.contextmanager
    def installed(self):
        with (
            time_machine.travel(self.now, tick=False) as self._traveller,
            mock.patch.multiple(time, monotonic=lambda: self.now, sleep=self.sleep),
        ):
            try:
                yield
            finally:
                self._traveller = None

    @property
    def in_step(self):
        if threading.current_thread() is not threading.main_thread():
            raise RuntimeError("A simulated cloud has one thread. Mark a test that needs more with `process`.")
        return greenlet.getcurrent() is not self._test

    def sleep(self, seconds):
        if self.in_step:
            super().after(seconds, greenlet.getcurrent().switch)
            self._test.switch()
            return
        try:
            self.run(seconds)
        except Violation as violation:
            # `until` would take an AssertionError for "not yet".
            raise RuntimeError(violation) from violation

    def after(self, seconds, action):
        super().after(seconds, lambda: greenlet.greenlet(action).switch())

    def latency(self):
        return self.random.uniform(0.001, 0.003)
