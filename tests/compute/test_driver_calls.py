"""What the host agent makes of a driver's errors, and who can read what it remembers."""

import contextlib
import stat
from unittest import mock

from harness.drivers.sandbox import new_id
from wharfinger.common import actions
from wharfinger.common.model import Offer, Power
from wharfinger.common.protocol.messages import Order, Outcome
from wharfinger.compute import driver_calls
from wharfinger.compute.journal import Entry, Journal
from wharfinger.drivers.base import Driver, DriverError


def outcome_of(action, error):
    driver = mock.create_autospec(Driver, instance=True)
    driver.power.return_value = Power.RUNNING
    driver.send_live.side_effect = driver.pause.side_effect = error
    ids = {name: new_id() for name in ("server_id", "claim_id", "node_id", "disks_id", "boot_id")}
    order = Order(epoch=1, serial=0, action=actions.pack(action), **ids)
    return driver_calls.execute_order(driver, order, lambda: actions.Urge.NONE).outcome


def test_a_bug_in_a_driver_fails_an_order_but_never_says_that_a_live_migration_has_ended():
    send = actions.SendLive(Offer(), True, actions.Urge.NONE)
    assert outcome_of(actions.Pause(), KeyError()) is Outcome.FAILED
    assert outcome_of(send, DriverError("It was aborted.")) is Outcome.FAILED
    assert outcome_of(send, KeyError()) is None


def test_no_other_user_can_read_the_journal(tmp_path):
    with contextlib.closing(Journal(tmp_path / "journal")) as journal:
        journal.record([Entry(claim_id=new_id(), epoch=1)])
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}
    assert modes == dict.fromkeys(["journal", "journal-wal", "journal-shm"], 0o600)
