import json
import subprocess
from pathlib import Path

import pytest

from conformance.nova.installed import nova_python
from tests.notifications import helpers
from tests.simulator.simulation import simulation
from wharfinger.apidb.notifications import unversioned, versioned

pytestmark = [pytest.mark.real, pytest.mark.simulator, pytest.mark.slow]


def test_each_notification_has_the_name_fields_and_types_that_nova_gives_it(start_cloud, absent_broker):
    config = f"{helpers.BOTH}notify_on_state_change = vm_and_task_state\n"
    with simulation(hosts=2, cells=1, replicas=1, control_config=config) as sim:
        helpers.live_a_life(sim)
        sim.cloud.host("host1").switch("fail/spawn", True)
        sim.at_rest(sim.users.create(host="host1", volumes=["root brought"]))
        found = helpers.stored(sim.cloud.api_database.real)
    cloud = start_cloud("--hosts", 2, config=config + absent_broker)
    for change in (helpers.change_aggregates, helpers.cache_image, helpers.change_flavors, helpers.change_keypairs):
        change(cloud)
    helpers.change_services(cloud)
    helpers.edit_server(cloud, helpers.change_groups(cloud))
    found += helpers.sent(cloud, versioned=None)
    names = [(f"compute.instance.{name}", {}) for name in unversioned.NAMES.values()]
    text = json.dumps([(item.event, item.payload) for item in found] + names)
    assert [kind for kind in versioned.VERSIONS if f'"{kind}"' not in text] == []
    subprocess.run(
        [nova_python(), "-I", Path(__file__).with_name("read_as_nova.py")], input=text, text=True, check=True
    )
