"""`python -m bench hangs` does the same to both replicas of each daemon, and prints the times."""

import pytest

from harness import frozen_replica

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    with frozen_replica.replicated_cloud(tmp_path_factory.mktemp("up") / "cloud") as cloud:
        yield cloud


@pytest.mark.parametrize("name", frozen_replica.KINDS)
def test_others_build_and_no_host_is_down_while_a_replica_hangs_in_a_transaction(cloud, name):
    assert frozen_replica.hang(cloud, name, seconds=60)
