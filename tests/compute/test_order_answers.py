"""What the answer to an order says about a guest that stopped because its host went down."""

import contextlib

import pytest

from harness.drivers.sandbox import new_id
from wharfinger.common import actions
from wharfinger.common.model import Power
from wharfinger.common.protocol.messages import Order, Outcome, Report
from wharfinger.compute.driver_calls import OrderResult
from wharfinger.compute.journal import Entry, Journal
from wharfinger.compute.order_queue import OrderQueue
from wharfinger.compute.worker_pools import WorkerPool


class IdleRuntime:
    """Its workers run nothing, so the test supplies each result."""

    def workers(self, name, count):
        return self

    def submit(self, job):
        pass


@pytest.mark.parametrize(
    ("action", "power", "lost_power"),
    [
        (actions.CheckPower(), Power.STOPPED, True),
        (actions.CheckPower(), Power.RUNNING, False),
        (actions.PowerOff(0), Power.STOPPED, False),
    ],
)
def test_lost_power_is_still_reported_after_an_order_that_changes_nothing(tmp_path, action, power, lost_power):
    host_id, ids = new_id(), {"claim_id": new_id(), "server_id": new_id(), "node_id": new_id()}
    last = Report(host_id=host_id, serial=1, epoch=1, outcome=Outcome.DONE, power=Power.STOPPED, lost_power=True, **ids)
    order = Order(disks_id=new_id(), boot_id="boot", epoch=2, action=actions.pack(action), **ids)
    with contextlib.closing(Journal(tmp_path / "journal")) as journal:
        journal.record([Entry(claim_id=last.claim_id, epoch=1, report=last)])
        queue = OrderQueue(host_id, None, journal, IdleRuntime(), dict.fromkeys(WorkerPool, 1))
        queue.boot_id = "boot"
        queue.accept([order])
        queue.begin()
        (answer,) = queue.finish([OrderResult(order, Outcome.DONE, power)])
    assert (answer.epoch, answer.lost_power) == (2, lost_power)
