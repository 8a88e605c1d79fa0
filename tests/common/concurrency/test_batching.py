import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import until
from wharfinger.common.concurrency.batching import Batcher
from wharfinger.common.errors import Unreachable


def waiting(batcher):
    return sum(map(len, list(batcher._lanes.values())))


class Shouting:
    """Holds the batch that has the word "slow" until it is released."""

    def __init__(self, failure=ValueError):
        self.batches, self.release, self.failure = [], threading.Event(), failure

    def __call__(self, words):
        self.batches.append(words)
        if "slow" in words:
            self.release.wait()
        if "bad" in words:
            raise self.failure
        return [word.upper() for word in words]


def submit_behind_a_slow_one(words, failure=ValueError):
    """Returns the batches that ran after the slow one, and each word's result or the type of its error."""
    batcher, run = Batcher(max_wait=600), Shouting(failure)
    with ThreadPoolExecutor(10) as pool:
        pool.submit(batcher.submit, run, "slow")
        until(lambda: run.batches)
        results = []
        for word in words:
            results.append(pool.submit(batcher.submit, run, word, keys=[word[0]]))
            until(lambda: waiting(batcher) == len(results))
        run.release.set()
    assert not batcher._lanes
    return run.batches[1:], [type(result.exception()) if result.exception() else result.result() for result in results]


def test_what_waited_runs_together_but_for_items_with_one_key():
    batches, results = submit_behind_a_slow_one(["one", "two", "three", "four"])
    assert (batches, results) == ([["one", "two"], ["three", "four"]], ["ONE", "TWO", "THREE", "FOUR"])


@pytest.mark.parametrize(
    ("failure", "expected"), [(ValueError, ["ONE", ValueError, "TWO"]), (Unreachable, [Unreachable] * 3)]
)
def test_a_bad_item_fails_alone_and_an_outage_is_not_retried(failure, expected):
    assert submit_behind_a_slow_one(["one", "bad", "two"], failure)[1] == expected


@pytest.mark.parametrize(("patience", "lane"), [(600, "another"), (0.01, None)])
def test_a_stuck_batch_holds_up_no_other_lane_and_its_own_only_briefly(patience, lane):
    batcher, run = Batcher(patience), Shouting()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(batcher.submit, run, "slow")
        until(lambda: run.batches)
        try:
            assert batcher.submit(run, "one", lane) == "ONE"
        finally:
            run.release.set()


def test_a_shared_answer_is_never_older_than_its_question():
    batcher, clock, fetches = Batcher(), itertools.count(), []

    def fetch(name):
        fetches.append(now := next(clock))
        threading.Event().wait(0.001)
        return name, now

    def ask(number):
        asked_at = next(clock)
        name, fetched_at = batcher.share(fetch, number % 2)
        return name == number % 2 and fetched_at > asked_at

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(ask, range(1000)))
    assert len(fetches) < 1000
