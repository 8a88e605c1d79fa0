import logging
import threading

from harness import until
from wharfinger.common.bus.sender import MAX_GATHER_SECONDS, Sender
from wharfinger.common.logs import Outage
from wharfinger.common.protocol.directions import decode
from wharfinger.common.protocol.messages import Failure, Wake
from wharfinger.common.sizes import BATCH_BYTES


def wakes(numbers):
    return [Wake(f"00000000-0000-4000-8000-{number:012}") for number in numbers]


def send_behind_a_slow_cast(casts):
    """Returns what was published after it, and the pauses."""
    published, pauses, release = [], [], threading.Event()

    def publish(topic, batch):
        if len(batch) > 4 * BATCH_BYTES:
            raise OSError("The broker refuses it.")
        published.append((topic, decode(batch, Wake | Failure, topic)))
        release.wait()

    sender = Sender(publish, pauses.append, Outage(logging.getLogger(), "The bus"))
    sender.cast("slow", wakes([0]))
    until(lambda: published)
    for cast in casts:
        sender.cast(*cast)
    release.set()
    until(lambda: published[-1][1][-1] == casts[-1][1][-1])
    sender.finish()
    return published[1:], pauses


def test_casts_that_do_not_pile_up_meet_no_timer():
    casts = [("one", wakes([1, 2, 3])), ("two", wakes([4]))]
    assert send_behind_a_slow_cast(casts) == (casts, [])


def test_casts_that_pile_up_leave_as_few_in_order_and_the_next_are_gathered():
    published, pauses = send_behind_a_slow_cast([("one", wakes([number])) for number in range(600)])
    assert published == [("one", wakes(range(500))), ("one", wakes(range(500, 600)))]
    assert pauses == [MAX_GATHER_SECONDS]


def test_casts_are_bounded_in_bytes_and_a_message_that_the_broker_refuses_is_lost_alone():
    large = [Failure(str(number) * (BATCH_BYTES // 3)) for number in range(10)] * 2
    published, _ = send_behind_a_slow_cast([("one", [*large, Failure("x" * 5 * BATCH_BYTES), *wakes([1])])])
    assert [message for _, messages in published for message in messages] == [*large, *wakes([1])]
    assert len(published) == 11


def test_casts_count_as_a_backlog_only_while_the_broker_is_taking_them(monkeypatch):
    entered, leave = threading.Event(), threading.Event()
    sender = Sender(lambda *_: (entered.set(), leave.wait()), lambda _: None, Outage(logging.getLogger(), "The bus"))
    monkeypatch.setattr("wharfinger.common.bus.sender.STUCK_SECONDS", 3600)
    sender.cast("first", wakes([0]))
    entered.wait()
    for topic in "abc":
        sender.cast(topic, wakes([0]))
    assert sender.backlog() == 3
    with monkeypatch.context() as later:
        later.setattr("wharfinger.common.bus.sender.STUCK_SECONDS", -1)
        assert sender.backlog() == 0
    leave.set()
    sender.finish()
    assert sender.backlog() == 0
