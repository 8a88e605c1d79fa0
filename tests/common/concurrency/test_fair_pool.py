import pytest

from wharfinger.common.concurrency.fair_pool import Busy, FairPool


def take_all(shares, owner):
    return sum(shares.take(owner) for _ in range(100))


def test_each_owner_leaves_places_for_the_next():
    shares = FairPool(places=16, max_per_owner=4)
    assert [take_all(shares, owner) for owner in "abcdefg"] == [4, 4, 4, 2, 1, 1, 0]


def test_a_place_goes_to_the_waiting_owner_that_holds_the_fewest():
    shares, granted = FairPool(places=4, max_per_owner=4), []
    assert [take_all(shares, owner) for owner in "abc"] == [2, 1, 1]
    for name in ("a1", "a2", "d1", "d2"):
        assert not shares.take(name[0], lambda name=name: granted.append(name))
    shares.give_back("a")
    assert granted == ["d1"]
    for owner in "bcad":
        shares.give_back(owner)
    assert granted == ["d1", "a1", "d2", "a2"]


def test_one_who_gives_up_waiting_holds_nothing():
    shares = FairPool(places=2, max_per_owner=1)
    with shares.holding("a"), pytest.raises(Busy), shares.holding("a", wait=0.01):
        pass
    assert [take_all(shares, owner) for owner in "abc"] == [1, 1, 0]
