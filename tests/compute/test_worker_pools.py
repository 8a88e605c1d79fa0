"""Which of a host's orders are begun at once, with Nova's default limits."""

import contextlib
import functools
from collections import Counter

import pytest

from harness.drivers.sandbox import FLAVOR, new_id
from wharfinger.common import actions
from wharfinger.common.config import loading
from wharfinger.common.model import GuestSpec, Image, Offer
from wharfinger.common.protocol.messages import Order
from wharfinger.compute import worker_pools
from wharfinger.compute.journal import Journal
from wharfinger.compute.order_queue import OrderQueue

IMAGE = Image(id="image")
SPEC = GuestSpec(name="vm", hostname="vm", project_id="p", flavor=FLAVOR, image=IMAGE)
ACTIONS = {
    "Spawn": actions.Spawn(SPEC),
    "Snapshot": actions.Snapshot("image"),
    "SendLive": actions.SendLive(Offer(), True),
    "Receive": actions.Receive(SPEC, Offer(), True),
    "Rescue": actions.Rescue(IMAGE, SPEC, 0),
    "PowerOff": actions.PowerOff(0),
}


class Threads:
    """A runtime whose jobs never end."""

    def __init__(self):
        self.begun = 0

    def workers(self, name, count):
        return self

    def submit(self, job):
        self.begun += 1


def begun(tmp_path, options, wanted):
    (path := tmp_path / "conf").write_text(f"[DEFAULT]\n{options}\n")
    limits = worker_pools.limits(loading.load("test", ["--config-file", str(path)], lambda conf: None))
    threads, counts = Threads(), Counter()
    order = functools.partial(Order, server_id=new_id(), node_id=new_id(), disks_id=new_id(), boot_id="b", epoch=1)
    with contextlib.closing(Journal(tmp_path / "journal")) as journal:
        queue = OrderQueue("h", None, journal, threads, limits)
        queue.boot_id = "b"
        for kind in wanted:
            queue.accept([order(claim_id=new_id(), action=actions.pack(ACTIONS[kind])) for _ in range(40)])
            queue.begin()
            counts[kind] = threads.begun - counts.total()
    return counts


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", {"Spawn": 10, "Snapshot": 5, "SendLive": 1, "Receive": 32, "Rescue": 0, "PowerOff": 32}),
        ("max_concurrent_snapshots = 0\nmax_concurrent_live_migrations = 3", {"Snapshot": 40, "SendLive": 3}),
    ],
)
def test_each_kind_of_long_work_has_its_own_limit(tmp_path, options, expected):
    assert begun(tmp_path, options, expected) == Counter(expected)
