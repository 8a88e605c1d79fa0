"""Requests at the same moment, to two APIs and two conductors on MariaDB. SQLite has one writer, and so no race."""

import contextlib
import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Client
from harness.keypairs import public_key
from tests.tenancy.steps import ZONE, Aggregate, add_group, outcome, server_body, set_quota, usage, zones_of_hosts
from wharfinger.apidb.hosts.nodes import load_sites

pytestmark = [pytest.mark.real, pytest.mark.parametrize("cloud", ["mariadb"], indirect=True)]

RACERS = 12
ROUNDS = 4


def at_once(*calls):
    start = threading.Barrier(len(calls))

    def run(call):
        start.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))


def race(cloud, path, attempts):
    """Post each (user, body) at once, to the APIs in turn. Returns the sorted statuses."""
    urls = cloud.api_urls
    assert len(urls) == 2
    posts = [
        functools.partial(Client(urls[number % 2], user.token, "compute").post, path, body)
        for number, (user, body) in enumerate(attempts)
    ]
    return sorted(reply.status_code for reply in at_once(*posts))


def creates(user, hints=None, **fields):
    return [(user, server_body(user, hints, **fields))] * RACERS


def failed_builds(cloud):
    with contextlib.closing(cloud.api_database()) as database:
        return sum(site.failed_builds for site in database.read(load_sites).values())


@pytest.mark.parametrize("own", [False, True], ids=["project", "user"])
def test_exactly_one_request_wins_the_last_of_a_quota(cloud, user, own):
    for limit in range(1, ROUNDS + 1):
        set_quota(cloud, user, own=own, instances=limit)
        attempts = creates(user, networks=[{"uuid": user.network_id}])
        assert race(cloud, "/servers", attempts) == [202] + [403] * (RACERS - 1)
    assert len(outcome(cloud, user)) == len(user.network.read("/v2.0/ports")["ports"]) == ROUNDS


def test_requests_for_several_servers_share_out_exactly_the_quota_of_a_project_never_seen_before(cloud, user):
    colleague = cloud.new_user(project_of=user)
    statuses = race(cloud, "/servers", creates(user, max_count=3)[:6] + creates(colleague, max_count=3)[:6])
    assert statuses == [202] * 4 + [403] * 8
    assert usage(user)["instances"] == 10


def test_the_last_keypair_group_and_member_each_go_to_one_request(cloud, user):
    group = add_group(user, "soft-affinity")
    for limit in range(1, ROUNDS + 1):
        set_quota(cloud, user, key_pairs=limit, server_groups=limit + 1, server_group_members=limit)
        keypairs = [(user, {"keypair": {"name": f"{limit}-{n}", "public_key": public_key()}}) for n in range(RACERS)]
        groups = [(user, {"server_group": {"name": "group", "policy": "affinity"}})] * RACERS
        losers = [403] * (RACERS - 1)
        assert race(cloud, "/os-keypairs", keypairs) == [201, *losers]
        assert race(cloud, "/os-server-groups", groups) == [200, *losers]
        assert race(cloud, "/servers", creates(user, {"group": group})) == [202, *losers]


def test_one_of_several_resizes_wins_the_last_of_a_quota(cloud, user):
    set_quota(cloud, user, ram=5 * 512 + 2048)
    server_ids = [user.create(networks="none") for _ in range(6)]
    assert len(outcome(cloud, user)) == 6
    resize = functools.partial(user.act, action="resize", body={"flavorRef": "2"}, expect=None)
    statuses = [reply.status_code for reply in at_once(*(functools.partial(resize, each) for each in server_ids))]
    assert sorted(statuses) == [202] + [403] * 5
    winner = server_ids[statuses.index(202)]
    user.wait_for(winner, "VERIFY_RESIZE")
    user.act(winner, "confirmResize", expect=204)
    assert usage(user)["ram"] == 5 * 512 + 2048


@contextlib.contextmanager
def small_hosts(cloud, vcpus):
    for name in cloud.hosts:
        cloud.hosts[name].set_inventory(VCPU=vcpus, MEMORY_MB=65536, DISK_GB=1000)
    try:
        for name in cloud.hosts:
            cloud.resize_host(name, VCPU=vcpus, MEMORY_MB=65536, DISK_GB=1000)
        yield
    finally:
        for name in cloud.hosts:
            cloud.hosts[name].set_inventory(VCPU=1000, MEMORY_MB=512_000, DISK_GB=1000)
        for name in cloud.hosts:
            cloud.resize_host(name, VCPU=1000, MEMORY_MB=512_000, DISK_GB=1000)


def unlimited_user(cloud):
    user = cloud.new_user()
    set_quota(cloud, user, instances=-1, cores=-1, ram=-1, server_group_members=-1)
    return user


def test_the_last_slot_of_each_host_goes_to_one_server(cloud):
    with small_hosts(cloud, vcpus=1):
        for _ in range(ROUNDS):
            user = unlimited_user(cloud)
            assert race(cloud, "/servers", creates(user)) == [202] * RACERS
            assert outcome(cloud, user) == list(cloud.hosts)
            user.delete(*(server["id"] for server in user.servers()))
            cloud.assert_consistent()
    assert failed_builds(cloud) == 0


@pytest.mark.parametrize("per_host", [1, 2])
def test_parallel_members_of_an_anti_affinity_group_fill_each_host_to_its_limit(cloud, per_host):
    for _ in range(ROUNDS):
        user = unlimited_user(cloud)
        group = add_group(user, "anti-affinity", max_server_per_host=per_host)
        assert race(cloud, "/servers", creates(user, {"group": group})) == [202] * RACERS
        assert outcome(cloud, user) == sorted([*cloud.hosts] * per_host)
    assert failed_builds(cloud) == 0


def test_parallel_members_of_an_affinity_group_fill_one_host_and_no_other(cloud):
    with small_hosts(cloud, vcpus=8):
        for attempt in range(ROUNDS):
            user = unlimited_user(cloud)
            hints = {"group": add_group(user, "affinity")}
            race(cloud, "/servers", creates(user, hints) if attempt else creates(user, hints, min_count=8)[:1])
            placed = outcome(cloud, user)
            assert (len(placed), len(set(placed))) == (8, 1)
            user.delete(*(server["id"] for server in user.servers()))
            cloud.assert_consistent()
    assert failed_builds(cloud) == 0


def test_a_build_and_a_change_of_its_hosts_zone_never_leave_the_server_in_the_wrong_zone(cloud):
    admin, east = cloud.admin, Aggregate(cloud, "east")
    create = functools.partial(admin.create, host="host1", availability_zone="nova", networks="none")
    for delay in range(10):

        def move(delay=delay):
            # Each read starts the move a little later in the build.
            for _ in range(delay):
                east.show()
            return east.add("host1", expect=None).status_code

        server_id, status = at_once(create, move)
        placed, zone = outcome(cloud, admin), zones_of_hosts(cloud)["host1"]
        assert (status, zone, placed) in ((409, "nova", ["host1"]), (200, "east", []))
        assert admin.server(server_id)[ZONE] == "nova"
        admin.delete(server_id)
        cloud.assert_consistent()
        east.remove("host1", expect=200 if status == 200 else 404)


def test_a_host_added_to_several_zones_at_once_joins_one(cloud):
    zones = [Aggregate(cloud, f"zone{number}") for number in range(6)]
    replies = at_once(*(functools.partial(zone.add, "host1", expect=None) for zone in zones))
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 5
    (winner,) = (shown for zone in zones if (shown := zone.show())["hosts"])
    assert zones_of_hosts(cloud)["host1"] == winner["availability_zone"]
