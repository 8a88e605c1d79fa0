"""What the busiest requests cost, counted in a second API on the cloud's database."""

import contextlib
import dataclasses
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import falcon.testing
import pytest
import sqlalchemy as sa

from harness import until
from tests.api.helpers import set_quota
from wharfinger.api import daemon
from wharfinger.api.app import OPEN_PATHS, build_app
from wharfinger.api.backend import Backend, Settings
from wharfinger.api.policy.defaults import Decisions
from wharfinger.clients.identity import IdentityClient
from wharfinger.clients.image import ImageClient
from wharfinger.clients.network import NetworkClient
from wharfinger.clients.proxied import Proxied
from wharfinger.clients.volume import VolumeClient
from wharfinger.common.bus.in_process import LocalBroker
from wharfinger.common.concurrency.batching import Batcher
from wharfinger.common.http.auth import authenticated

pytestmark = pytest.mark.process

QUOTA = ["SELECT", "UPDATE", "SELECT"]
CREATION = ["BEGIN", *QUOTA, "INSERT", "INSERT", "INSERT", "COMMIT"]
DELETION = ["BEGIN", "UPDATE", "SELECT", "UPDATE", "INSERT", "COMMIT"]


class CountedApi:
    def __init__(self, conf, backend):
        self._batcher = Batcher(max_wait=600)
        self._app = authenticated(build_app(dataclasses.replace(backend, batcher=self._batcher)), conf, OPEN_PATHS)
        self._words = []
        self._may_write = threading.Event()
        self._may_write.set()
        sa.event.listen(backend.database.engine, "before_cursor_execute", self._note)

    def statements(self, *request):
        """The first word of each."""
        self._words.clear()
        assert self._send(*request) < 300
        return list(self._words)

    def burst(self, requests):
        """The others arrive while the first is about to write. Returns the statuses, and the statements from then."""
        self._may_write.clear()
        with ThreadPoolExecutor(len(requests)) as pool:
            try:
                self._words.clear()
                replies = [pool.submit(self._send, *requests[0])]
                until(lambda: "BEGIN" in self._words)
                for request in requests[1:]:
                    replies.append(pool.submit(self._send, *request))
                    until(lambda: sum(map(len, list(self._batcher._lanes.values()))) == len(replies) - 1)
                self._words[:] = ["BEGIN"]
            finally:
                self._may_write.set()
        return [reply.result() for reply in replies], list(self._words)

    def _send(self, user, method, path, body=None):
        headers = {"X-Auth-Token": user.token, "OpenStack-API-Version": "compute 2.100"}
        return falcon.testing.simulate_request(
            self._app, method, f"/v2.1{path}", headers=headers, json=body
        ).status_code

    def _note(self, connection, cursor, statement, *_):
        # These come once for a connection, after a pause, or now and then for the clock: not with each request.
        if re.match("SET |DO 0|SELECT .*UTC_TIMESTAMP", statement):
            return
        self._words.append(word := statement.split()[0])
        if word == "BEGIN":
            self._may_write.wait()


@pytest.fixture
def api(cloud):
    conf = daemon.DAEMON.configure(["--config-file", str(cloud.config_file("api"))])
    # No conductor listens on this bus, so each server is found by its due time.
    with contextlib.closing(cloud.api_database()) as database, contextlib.closing(LocalBroker().open("top")) as bus:
        clients = {"images": ImageClient(conf), "networks": NetworkClient(conf), "volumes": VolumeClient(conf)}
        clients |= {"proxied": Proxied(conf), "identity": IdentityClient(conf)}
        backend = Backend(settings=Settings.of(conf), policy=Decisions(conf), database=database, bus=bus, **clients)
        yield CountedApi(conf, backend)


def test_the_number_of_statements_does_not_grow_with_the_servers(cloud, user, api):
    set_quota(cloud, user, instances=12)
    server_id = user.boot()["id"]
    for count, reservation in ((1, []), (10, ["INSERT"])):
        made = api.statements(user, "POST", "/servers", user.server_body(min_count=count))
        assert sorted(made) == sorted(["SELECT", *CREATION, *reservation])
    for path in (f"/servers/{server_id}", "/servers/detail"):
        assert api.statements(user, "GET", path) == ["SELECT"]
    assert api.statements(cloud.admin, "GET", f"/servers/{server_id}") == ["SELECT"]
    # The second is for host_status.
    assert api.statements(cloud.admin, "GET", "/servers/detail?all_tenants=1") == ["SELECT", "SELECT"]
    assert api.statements(user, "DELETE", f"/servers/{server_id}") == ["SELECT", *DELETION]
    until(lambda: user.compute.get(f"/servers/{server_id}").status_code == 404)


def test_requests_that_arrive_together_share_a_transaction(user, api):
    # A project's first request also makes the row that guards its quota.
    user.delete(user.boot()["id"])
    assert api.burst([(user, "POST", "/servers", user.server_body())] * 8) == ([202] * 8, CREATION * 2)
    until(lambda: [server["status"] for server in user.servers()] == ["ACTIVE"] * 8)
    paths = [f"/servers/{server['id']}" for server in user.servers()]

    assert api.burst([(user, "DELETE", path) for path in paths]) == ([204] * 8, DELETION * 2)
    until(lambda: not user.servers())
    actions = [each for path in paths for each in user.compute.read(f"{path}/os-instance-actions")["instanceActions"]]
    assert len({action["request_id"] for action in actions}) == len(actions) == 16


def test_a_burst_takes_all_of_the_quota_and_no_more(cloud, user, api):
    set_quota(cloud, user, instances=5)
    statuses, _ = api.burst([(user, "POST", "/servers", user.server_body())] * 8)
    assert (sorted(statuses), len(user.servers())) == ([202] * 5 + [403] * 3, 5)


def test_a_server_deleted_twice_in_one_burst_has_one_delete(user, api):
    first, second = (f"/servers/{user.boot()['id']}" for _ in range(2))
    statuses, _ = api.burst([(user, "DELETE", path) for path in (first, second, second)])
    assert statuses in ([204, 204, 204], [204, 204, 404])
    actions = user.compute.read(f"{second}/os-instance-actions")["instanceActions"]
    assert [action["action"] for action in actions] == ["delete", "create"]
    until(lambda: not user.servers())
