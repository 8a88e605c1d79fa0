"""The short form of `tox -e chaos`."""

import pytest

from tests.distributed.chaos.fences import FencesAndPowerCuts
from tests.distributed.chaos.recovery import Recoveries
from tests.distributed.chaos.run import QUORUM_QUEUES, run

pytestmark = pytest.mark.real


def test_random_work_outlives_kills_wiped_queues_and_a_power_cut(tmp_path):
    run(tmp_path, seed=1, seconds=40)


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_hosts_that_are_cut_off_are_fenced_through_faulty_devices_while_conductors_die(tmp_path):
    run(tmp_path, seed=4, seconds=90, incidents=FencesAndPowerCuts)


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_automatic_recovery_moves_the_servers_of_a_lost_host_and_fences_no_healthy_one(tmp_path):
    run(tmp_path, seed=5, seconds=90, incidents=Recoveries)


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_it_does_on_quorum_queues_too(tmp_path):
    run(tmp_path, seed=2, seconds=90, config=QUORUM_QUEUES)


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_it_does_on_the_manuals_clusters_of_galera_and_rabbitmq(tmp_path):
    run(tmp_path, seed=3, seconds=90, clusters=True)
