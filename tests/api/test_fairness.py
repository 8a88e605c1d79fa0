"""What one project can take of the API while it stays within its quota."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.helpers import act, actions, refusal, set_quota
from tests.support import until
from wharfinger.api.fairness import QUOTA_SECONDS, RATE_SECONDS, ChangeRate
from wharfinger.apidb.quotas import UNLIMITED
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.server import THREADS_EACH

LEAST = 10


@pytest.fixture(scope="module")
def strict_cloud(start_module_cloud):
    return start_module_cloud(config=f"[api]\nmax_changes = {LEAST}\n")


def test_attaches_that_wait_for_a_slow_host_leave_threads_for_others(cloud, user):
    server_id, body = user.boot()["id"], {"interfaceAttachment": {"net_id": user.network_id}}
    more = user.boot()["id"]

    def attach(number):
        return user.compute.post(f"/servers/{(server_id, more)[number % 2]}/os-interface", body).status_code

    with ThreadPoolExecutor(THREADS_EACH + 8) as pool, contextlib.ExitStack() as stack:
        for host in cloud.hosts.values():
            stack.enter_context(host.switched("hold/plug"))
        attaches = [pool.submit(attach, number) for number in range(THREADS_EACH + 8)]
        until(lambda: all(cloud.admin.server(each)["OS-EXT-STS:task_state"] for each in (server_id, more)))
        cloud.demo.boot(networks="none")
        assert not any(each.done() for each in attaches)
        cloud.admin.delete(server_id, more)
    assert {each.result() for each in attaches} <= {404, 409}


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
                with rate.changing("project", now, 100, lambda: servers):
                    made += 1
        return made

    assert changes(0, quota) == allowed
    assert changes(RATE_SECONDS, quota) == allowed
    assert changes(2 * RATE_SECONDS + QUOTA_SECONDS, 0) == 100
