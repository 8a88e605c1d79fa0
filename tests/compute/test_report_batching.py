"""A host answers together the orders that end together, and a slow one holds no other back."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from wharfinger.compute.report_batching import ResultBatch, ResultBatcher

FOR_EVER = 3600


def test_a_lone_result_does_not_wait():
    assert ResultBatcher(FOR_EVER).run(lambda: "done") == ResultBatch(["done"])


def test_results_of_jobs_that_overlap_come_back_as_one():
    gathering, begun = ResultBatcher(FOR_EVER), threading.Barrier(10)
    with ThreadPoolExecutor(10) as pool:
        (gathered,) = filter(None, pool.map(gathering.run, [begun.wait] * 10))
    assert sorted(gathered.results) == list(range(10))


def test_a_slow_job_holds_no_result_back():
    gathering, begun, released = ResultBatcher(), threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(gathering.run, lambda: begun.set() or released.wait())
        begun.wait()
        quick = gathering.run(lambda: "quick")
        released.set()
    assert (quick, slow.result()) == (ResultBatch(["quick"]), ResultBatch([True]))


def test_a_job_that_raises_is_not_waited_for():
    gathering = ResultBatcher(FOR_EVER)
    with pytest.raises(ZeroDivisionError):
        gathering.run(lambda: 1 / 0)
    assert gathering.run(lambda: "done") == ResultBatch(["done"])
