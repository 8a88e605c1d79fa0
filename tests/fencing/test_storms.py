import pytest

from tests.simulator.faults.fences import FenceFaults, FenceStorm
from tests.simulator.storm import simulate
from tests.simulator.world import Violation
from wharfinger.conductor.fencing import advance

pytestmark = pytest.mark.simulator

SEEDS = [pytest.param(1, marks=pytest.mark.long), *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 21))]


@pytest.mark.parametrize("seed", SEEDS)
def test_two_guests_never_run(seed):
    counts = simulate(seed, kind=FenceStorm).counts
    print({name: count for name, count in counts.items() if "fence" in name or "power" in name or "evacuate" in name})
    assert any(count for name, count in counts.items() if name.startswith("fences "))


@pytest.mark.slow
def test_a_storm_detects_a_fence_that_is_confirmed_without_a_reading(monkeypatch):
    def trusting(step, answer):
        sent = answer.command is advance.Command.POWER_OFF and not answer.error
        return record(
            step, advance.Answer(answer.fence_id, "", answer.number, advance.Command.READ, True) if sent else answer
        )

    record = advance.FenceStep._record
    monkeypatch.setattr(advance.FenceStep, "_record", trusting)
    for fault in ("fail", "hang", "answer_late", "act_late"):
        monkeypatch.setattr(FenceFaults, fault, FenceFaults.ignore)
    with pytest.raises(Violation, match=r"Two guests|which is fenced|host has lost"):  # noqa: PT012
        for seed in range(1, 21):
            simulate(seed, kind=FenceStorm)
