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
