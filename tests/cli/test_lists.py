"""What `wharfinger cell` and `wharfinger host` show of a running cloud, as it changes."""

import pytest

from harness import until
from tests.cli.test_manage import listed, said
from tests.simulator.api import commands
from tests.simulator.api.cloud import SimulatedCloud
from tests.support.watching import refusal


@pytest.fixture
def cloud(tmp_path, starts_simulator):
    with SimulatedCloud(tmp_path / "cloud", "--cells", 2, "--hosts", 3) as cloud:
        yield cloud


@pytest.fixture
def manage(cloud):
    return lambda *arguments: commands.wharfinger(*arguments, "--config-file", cloud.config_file("conductor"))


def test_a_cell_counts_its_hosts_that_are_up_and_is_not_removed_with_a_server(cloud, manage):
    assert said(manage("db", "sync")) == "The API database is up to date.\n"
    assert [row[:4] for row in listed(manage)] == [["cell1", "up", "2", "2"], ["cell2", "up", "1", "1"]]
    cloud.hosts["host3"].set("off")
    until(lambda: cloud.host_states()["host3"] == "down")
    assert [row[:4] for row in listed(manage)] == [["cell1", "up", "2", "1"], ["cell2", "up", "1", "1"]]
    server_id = cloud.admin.boot(host="host2")["id"]
    assert server_id in refusal(manage("cell", "remove", "cell2"))


def test_an_enrolment_is_listed_until_it_is_removed(manage):
    def enrolled():
        return {
            name: (cell, state)
            for name, cell, _, state, *_ in map(str.split, said(manage("host", "list")).splitlines())
        }

    assert "private_key = " in manage("host", "enrol", "host9", "--cell", "cell2", "--output", "-").stdout
    assert (enrolled()["host1"], enrolled()["host9"]) == (("cell1", "in-use"), ("cell2", "issued"))
    said(manage("host", "revoke", "host9", "--forget"))
    assert "host9" not in enrolled()
