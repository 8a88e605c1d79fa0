import logging
import threading

from tests.support import until
from wharfinger.common.logs import Outage
from wharfinger.common.sending import MOST_GATHER_SECONDS, Sender


def send_behind_a_slow_cast(casts):
    """Returns what was published after it, and the pauses."""
    published, pauses, release = [], [], threading.Event()

    def publish(topic, messages):
        published.append((topic, messages))
        release.wait()

    sender = Sender(publish, pauses.append, Outage(logging.getLogger(), "The bus"))
    sender.cast("slow", [0])
    until(lambda: published)
    for cast in casts:
        sender.cast(*cast)
    release.set()
    until(lambda: sum(len(messages) for _, messages in published[1:]) == sum(len(messages) for _, messages in casts))
    sender.finish()
    return published[1:], pauses


def test_casts_that_do_not_pile_up_meet_no_timer():
    casts = [("one", [1, 2, 3]), ("two", [4])]
    assert send_behind_a_slow_cast(casts) == (casts, [])


def test_casts_that_pile_up_leave_as_few_in_order_and_the_next_are_gathered():
    published, pauses = send_behind_a_slow_cast([("one", [number]) for number in range(600)])
    assert published == [("one", list(range(500))), ("one", list(range(500, 600)))]
    assert pauses == [MOST_GATHER_SECONDS]


def test_casts_count_as_a_backlog_only_while_the_broker_is_taking_them(monkeypatch):
    entered, leave = threading.Event(), threading.Event()
    sender = Sender(lambda *_: (entered.set(), leave.wait()), lambda _: None, Outage(logging.getLogger(), "The bus"))
    monkeypatch.setattr("wharfinger.common.sending.STUCK_SECONDS", 3600)
    sender.cast("first", ["message"])
    entered.wait()
    for topic in "abc":
        sender.cast(topic, ["message"])
    assert sender.backlog() == 3
    with monkeypatch.context() as later:
        later.setattr("wharfinger.common.sending.STUCK_SECONDS", -1)
        assert sender.backlog() == 0
    leave.set()
    sender.finish()
    assert sender.backlog() == 0
