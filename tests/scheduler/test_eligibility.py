"""The scheduler, which checks all nodes at once, agrees with the conductor's check of one node."""

import itertools

from tests.scheduler.world import World, request
from wharfinger.apidb.hosts.eligibility import is_eligible
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.schema import tables
from wharfinger.common.protocol.messages import Explain

HOSTS = {
    "good": {},
    "zoned": {"zone": "east"},
    "disabled": {"disabled": True},
    "down": {"up": False},
    "forced-down": {"forced_down": True},
    "quarantined": {"in_doubt": True},
    "impaired": {"problem": "full"},
    "old": {"release": "0.1.0"},
    "removed": {"removed": True},
    "absent": {},
    "shared": {},
}


def test_both_allow_the_same_nodes(tmp_path):
    world = World(tmp_path)
    world.add(*HOSTS)
    world.add("far", cell="cell2")
    world.execute(tables.nodes.update().filter_by(name="absent").values(present=False))
    world.execute(tables.nodes.update().filter_by(name="shared").values(storage_id="nfs"))
    for name, values in HOSTS.items():
        world.update(name, **values)
    good = world.node_ids["good"]
    demands = [
        {},
        {"host": "good"},
        {"node": "zoned"},
        {"cell": "cell2"},
        {"source_node_id": good},
        {"reusable": {}},
        {"storage_id": "nfs"},
        {"availability_zone": "east"},
        {"availability_zone": world.conf.default_availability_zone},
        {"forced": True},
        {"failed_nodes": (good,)},
        {"occupied_nodes": (world.node_ids["shared"],)},
    ]
    settings = world.conf.service_down_time, world.conf.default_availability_zone

    def allowed_by_both(fields):
        wanted, sites = request(**fields), world.database.read(load_sites)
        admitted = {key for key, site in sites.items() if is_eligible(site, wanted, world.now, *settings)}
        assert world.scheduler.answer(Explain(wanted)).ranking.keys() == admitted, fields
        return {world.names[key] for key in admitted}

    assert allowed_by_both({}) == {"good", "zoned", "shared", "far"}
    for first, second in itertools.combinations(demands, 2):
        allowed_by_both(first | second)
    world.now += 2 * world.conf.service_down_time
    world.pulse("cell1")
    assert allowed_by_both({}) == {"good", "zoned", "shared"}
