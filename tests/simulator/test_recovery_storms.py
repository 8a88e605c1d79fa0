import pytest

from tests.simulator.faults.infrastructure import InfrastructureFaults
from tests.simulator.faults.recovery import RecoveryStorm
from tests.simulator.simulation import simulation
from tests.simulator.storm import simulate
from tests.simulator.world import Violation
from wharfinger.conductor.recovery.decision import Situation
from wharfinger.conductor.recovery.facts import LifeCheck
from wharfinger.conductor.recovery.inquiries import Inquiries

pytestmark = pytest.mark.simulator


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 21))
def test_two_guests_never_run_and_no_healthy_host_is_fenced(seed):
    counts = simulate(seed, kind=RecoveryStorm).counts
    print({name: count for name, count in counts.items() if "automatic" in name or "power-off" in name})


@pytest.fixture
def storm(starts_simulator):
    """With its checks running, and with no faults yet."""
    with simulation(hosts=6, cells=1, replicas=1, shared=True, control_config=RecoveryStorm.CONFIG) as sim:
        storm = RecoveryStorm(sim.world)
        storm.cloud, storm.infrastructure_faults = sim.cloud, InfrastructureFaults(sim)
        for host in sim.cloud.hosts:
            sim.boot(host=host.name)
        storm.watch_fences()
        yield storm


@pytest.mark.slow
def test_the_checks_detect_a_recovery_that_looks_for_no_sign_of_life(storm, monkeypatch):
    monkeypatch.setattr(Inquiries, "check_life", lambda self, host, **_: LifeCheck(asked_at=self._now()))
    storm.cloud.processes["host1"].kill("for a long time", 30)
    with pytest.raises(Violation, match="host1 is healthy"):
        storm.world.run(30)


@pytest.mark.slow
def test_the_checks_detect_a_recovery_that_ignores_mass_silence(storm, monkeypatch):
    monkeypatch.setattr(Situation, "_mass_silence", lambda self, host: None)
    with pytest.raises(Violation, match="fault of the network"):
        storm.break_network()
