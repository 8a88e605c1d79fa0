"""What one project can take of the API while it stays within its quota."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import msgspec
import psutil
import pytest

from harness import until
from harness.keypairs import add_keypair, public_key
from harness.noisy_tenant import BULK, CLIENTS, KINDS, WIDE
from tests.api.helpers import act, actions, add_image, names, pages, refusal, set_quota
from wharfinger.api.project_limits import QUOTA_SECONDS, RATE_SECONDS, ChangeRate
from wharfinger.apidb.catalog.quotas import UNLIMITED
from wharfinger.apidb.servers.queries import find_server
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.server import THREADS_PER_OWNER

LEAST = 10


@pytest.fixture
def strict_cloud(share_cloud):
    return share_cloud(config=f"[api]\nmax_changes = {LEAST}\n")


@pytest.mark.process
@pytest.mark.slow
def test_attaches_that_wait_for_a_slow_host_leave_threads_for_others(cloud, user):
    server_id, body = user.boot()["id"], {"interfaceAttachment": {"net_id": user.network_id}}
    more = user.boot()["id"]

    def attach(number):
        return user.compute.post(f"/servers/{(server_id, more)[number % 2]}/os-interface", body).status_code

    with ThreadPoolExecutor(THREADS_PER_OWNER + 8) as pool, contextlib.ExitStack() as stack:
        for host in cloud.hosts.values():
            stack.enter_context(host.switched("hold/plug"))
        attaches = [pool.submit(attach, number) for number in range(THREADS_PER_OWNER + 8)]
        until(lambda: all(cloud.admin.server(each)["OS-EXT-STS:task_state"] for each in (server_id, more)))
        cloud.demo.boot(networks="none")
        assert not any(each.done() for each in attaches)
        cloud.admin.delete(server_id, more)
    assert {each.result() for each in attaches} <= {404, 409}


@pytest.mark.process
def test_readers_of_a_console_log_take_turns_and_refuse_nobody(cloud, user):
    mine, theirs = user.boot()["id"], cloud.demo.boot()["id"]
    askers = ([(user, mine)] * 11 + [(cloud.demo, theirs)]) * 10
    with ThreadPoolExecutor(24) as pool:
        statuses = pool.map(lambda asker: act(*asker, "os-getConsoleOutput", {}).status_code, askers)
        assert set(statuses) == {200}


def test_past_its_rate_a_project_changes_nothing_but_can_read_and_delete(strict_cloud):
    user = strict_cloud.new_user()
    server_id = user.boot()["id"]
    for _ in range(2 * LEAST):
        assert act(user, server_id, "unpause").status_code == 409
    replies = [act(user, server_id, "unlock") for _ in range(3 * LEAST)]
    accepted = sum(reply.status_code == 202 for reply in replies)
    assert LEAST <= accepted < 2 * LEAST
    assert actions(user, server_id).count("unlock") == accepted
    refused = next(reply for reply in replies if reply.status_code != 202)
    assert "limit of 11 changes" in refusal(refused, 429)
    assert 0 < int(refused.headers["Retry-After"]) <= RATE_SECONDS
    strict_cloud.demo.boot()
    strict_cloud.admin.act(server_id, "unlock")
    user.act(server_id, "os-getConsoleOutput", {}, expect=200)
    user.delete(server_id)


def test_a_refusal_that_leaves_an_action_is_a_change(strict_cloud):
    user = strict_cloud.new_user()
    server_id = user.boot()["id"]
    # The image service refuses so large a body, but only after the snapshot has been stored.
    snapshot = {"name": "x", "metadata": {f"{number:0255}": "v" * 255 for number in range(300)}}
    statuses = []
    for _ in range(2 * LEAST):
        statuses.append(act(user, server_id, "createImage", snapshot).status_code)
        until(lambda: not user.server(server_id)["OS-EXT-STS:task_state"])
    assert set(statuses) == {403, 429}
    assert actions(user, server_id).count("createImage") == statuses.count(403)


def test_each_server_of_a_request_is_a_change(strict_cloud):
    user = strict_cloud.new_user()
    set_quota(strict_cloud, user, instances=20)
    user.create(min_count=19, networks="none")
    refusal(user.compute.post("/servers", user.server_body()), 429)


@pytest.mark.parametrize(("quota", "allowed"), [(10, 110), (1000, 1100), (UNLIMITED, 2000)])
def test_the_rate_grows_with_the_quota_and_comes_back_with_time(quota, allowed):
    rate = ChangeRate()

    def changes(now, servers):
        made = 0
        with contextlib.suppress(HttpError):
            while made < 2000:
                rate.take("project", now, 100, lambda: servers)
                made += 1
        return made

    assert changes(0, quota) == allowed
    assert changes(RATE_SECONDS, quota) == allowed
    assert changes(2 * RATE_SECONDS + QUOTA_SECONDS, 0) == 100


def test_a_page_ends_at_its_size_in_bytes_and_links_to_the_rest(cloud, user):
    set_quota(cloud, user, instances=50, cores=50)
    user.create(min_count=50, **BULK)
    for query in ("", "?name=^vm-[0-9]"):
        listed = list(pages(user.compute, f"/servers/detail{query}", "servers"))
        assert len(listed) == 2
        assert 30 < len(listed[0]) < 50
        assert names(listed[0] + listed[1]) == [f"vm-{number}" for number in range(50, 0, -1)]


def test_a_list_without_pages_is_refused_rather_than_cut(cloud, user):
    for number in range(35):
        add_keypair(user, f"key-{number:02}", f"{public_key()} {WIDE * 65000}")
    assert "microversion 2.35" in refusal(user.compute.get("/os-keypairs", version="2.34"), 400)
    assert sum(map(len, pages(user.compute, "/os-keypairs", "keypairs"))) == 35
    assert len(cloud.admin.compute.read(f"/os-keypairs?user_id={user.id}", version="2.34")["keypairs"]) == 35


def test_a_deleted_server_keeps_little(cloud, user):
    add_keypair(user, "key", f"{public_key()} {'c' * 60000}")
    image_id = add_image(user, **{f"property{number}": "v" * 255 for number in range(100)})
    body = user.server_body(key_name="key", imageRef=image_id, **BULK) | {"os:scheduler_hints": {"any": "h" * 255}}
    server_id = user.compute.post("/servers", body, expect=202).json()["server"]["id"]
    user.wait_for(server_id, "ACTIVE")
    user.delete(server_id)
    (shown,) = user.servers("changes-since=2020-01-01T00:00:00Z")
    assert (shown["status"], shown["key_name"], shown["image"]["id"]) == ("DELETED", "key", image_id)
    assert (shown["metadata"], shown["tags"], shown["scheduler_hints"]) == ({}, [], {})
    with contextlib.closing(cloud.api_database()) as database:
        stored = database.read(lambda connection: find_server(connection, server_id))
    assert len(msgspec.json.encode(stored)) < 2000


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_another_project_is_served_and_the_api_stays_small_while_a_member_does_its_worst(mariadb_cloud, kind):
    cloud, greedy = mariadb_cloud, mariadb_cloud.new_user()
    api = psutil.Process(cloud.pid("api"))
    with KINDS[kind](cloud, greedy) as statuses:
        until(lambda: sum(statuses.copy().values()) >= CLIENTS)
        server_id = cloud.demo.boot()["id"]
        assert [server["id"] for server in cloud.demo.servers()] == [server_id]
        cloud.demo.act(server_id, "os-getConsoleOutput", {}, expect=200)
        cloud.demo.delete(server_id)
        assert sum(each.memory_info().rss for each in [api, *api.children(recursive=True)]) < 500 << 20
    assert statuses.keys() <= {"opened", "cut off", 200, 202, 204, 400, 403, 409, 429}
    until(lambda: all(server["OS-EXT-STS:task_state"] != "deleting" for server in greedy.servers()))
    greedy.delete(*(server["id"] for server in greedy.servers()))
