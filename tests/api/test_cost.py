"""The SQL that the busiest requests cost, counted in a second API on the cloud's database."""

import contextlib

import falcon.testing
import pytest
import sqlalchemy as sa

from tests.api.helpers import set_quota
from wharfinger.api import daemon
from wharfinger.api.app import OPEN_PATHS, build_app
from wharfinger.api.call import Backend, Settings
from wharfinger.api.policies import Decisions
from wharfinger.clients.image import ImageClient
from wharfinger.clients.network import NetworkClient
from wharfinger.clients.volume import VolumeClient
from wharfinger.common.http.auth import authenticated
from wharfinger.common.localbus import LocalBroker


@pytest.fixture
def statements(cloud):
    """Sends a request, and returns the first word of each statement that it ran."""
    conf = daemon.DAEMON.configure(["--config-file", str(cloud.config_file("api"))])
    words = []
    # No conductor listens on this bus, so each server is found by its due time.
    with contextlib.closing(cloud.api_database()) as database, contextlib.closing(LocalBroker().open("top")) as bus:
        clients = {"images": ImageClient(conf), "networks": NetworkClient(conf), "volumes": VolumeClient(conf)}
        backend = Backend(settings=Settings.of(conf), policy=Decisions(conf), database=database, bus=bus, **clients)
        app = authenticated(build_app(backend), conf, OPEN_PATHS)
        sa.event.listen(database.engine, "before_cursor_execute", lambda *event: words.append(event[2].split()[0]))

        def send(user, method, path, body=None):
            words.clear()
            headers = {"X-Auth-Token": user.token, "OpenStack-API-Version": "compute 2.100"}
            reply = falcon.testing.simulate_request(app, method, f"/v2.1{path}", headers=headers, json=body)
            assert reply.status_code < 300, reply.text
            return list(words)

        yield send


def test_the_number_of_statements_does_not_grow_with_the_servers(cloud, user, statements):
    set_quota(cloud, user, instances=12)
    server_id = user.boot()["id"]
    for count in (1, 10):
        created = statements(user, "POST", "/servers", user.server_body(min_count=count))
        quota = ["SELECT", "UPDATE", "SELECT"]
        assert created == ["SELECT", "BEGIN", *quota, "INSERT", "INSERT", "INSERT", "COMMIT"]
    for path in (f"/servers/{server_id}", "/servers/detail"):
        assert statements(user, "GET", path) == ["SELECT"]
    # The second is for host_status.
    assert statements(cloud.admin, "GET", "/servers/detail?all_tenants=1") == ["SELECT", "SELECT"]
