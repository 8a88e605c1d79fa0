"""BlazarFilter, on the aggregates that Blazar makes. tests/clients has the real Blazar."""

import pytest

from tests.scheduler.world import World, request

CONFIG = "[filter_scheduler]\nenabled_filters = BlazarFilter\n[blazar:physical:host]\n"
PREEMPTIBLE = {"blazar:preemptible": "true"}


def cloud(tmp_path, options=""):
    world = World(tmp_path, CONFIG + options)
    world.add("plain", "free", "leased", "leased_by_other", "reserved")
    world.aggregate("plain", availability_zone="east")
    world.aggregate("free", "reserved", called="freepool")
    world.aggregate(
        "leased", called="r1", availability_zone="blazar_r1", guest="blazar:project", **{"blazar:owner": "p"}
    )
    world.aggregate("leased_by_other", called="r2", availability_zone="blazar_r2", **{"blazar:owner": "other"})
    world.aggregate("reserved", called="r3", reservation="r3", filter_tenant_id="p", **{"blazar:owner": "p"})
    return world


@pytest.mark.parametrize(
    ("asked", "hosts"),
    [
        ({}, {"plain"}),
        ({"hints": {"reservation": "r1"}}, {"leased"}),
        ({"hints": {"reservation": ["r1", "r2"]}}, {"leased"}),
        ({"hints": {"reservation": "r1"}, "project_id": "guest"}, {"leased"}),
        ({"hints": {"reservation": "r1"}, "project_id": "other"}, set()),
        ({"availability_zone": "blazar_r1", "project_id": "other"}, set()),
        *(({"hints": {"reservation": hint}}, set()) for hint in ("r", "r3", "freepool", 1, {"r1": 1})),
        ({"extra_specs": {"aggregate_instance_extra_specs:reservation": "r3"}}, {"reserved"}),
        ({"extra_specs": {"aggregate_instance_extra_specs:reservation": "r1"}}, set()),
        ({"extra_specs": PREEMPTIBLE}, {"plain"}),
    ],
)
def test_a_reserved_host_takes_only_the_servers_of_its_reservation(tmp_path, asked, hosts):
    world = cloud(tmp_path)
    (proposal,) = world.place(request(**asked))
    assert ({world.names[key] for key in proposal.node_ids}, "failed" in proposal.reason) == (hosts, False)


def test_preemptible_servers_go_only_to_hosts_that_are_not_leased(tmp_path):
    world = cloud(tmp_path, "allow_preemptibles = true")
    assert world.passing(request(extra_specs=PREEMPTIBLE, project_id="other")) == {"free"}
    assert world.passing(request(extra_specs={"blazar:preemptible": "false"})) == {"plain"}
