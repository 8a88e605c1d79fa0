"""Builds and deletes that go on while something is killed."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import requests

from harness import until
from wharfinger.common.errors import Unreachable

CLIENTS = 3
BUILDS = 30
DELETES = 6


def survives(cloud, fault):
    """Call `fault` in mid-burst. Every accepted request must be carried out, and nothing else be left."""
    user = cloud.new_user()
    doomed = [user.create(name="doomed") for _ in range(DELETES)]
    body, accepted = user.server_body(), []

    def build():
        accepted.append(_insist(user, "POST", "/servers", body, {202}).json()["server"]["id"])

    def delete():
        # A 404 follows a delete whose answer was lost.
        _insist(user, "DELETE", f"/servers/{doomed.pop()}", None, {204, 404})

    with ThreadPoolExecutor(CLIENTS) as clients:
        # However fast the cloud is, the fault finds this host's builds unfinished.
        with cloud.hosts["host1"].switched("hold/spawn"):
            accepted.append(cloud.admin.create(host="host1"))
            jobs = [clients.submit(job) for job in [*[build] * (BUILDS // DELETES), delete] * DELETES]
            until(lambda: len(accepted) > BUILDS // 3 and accepted[0] in cloud.hosts["host1"].guests(), interval=0.005)
            fault()
        for job in jobs:
            job.result()

    until(lambda: _at_rest(cloud))
    # A request whose answer was lost may have made a server too.
    servers = cloud.admin.servers("all_tenants=1")
    assert set(accepted) <= {server["id"] for server in servers}
    assert [(each["name"], each["status"], each.get("fault")) for each in servers] == [("vm", "ACTIVE", None)] * len(
        servers
    )
    assert sum(guest["running"] for host in cloud.hosts.values() for guest in host.guests().values()) == len(servers)

    cloud.admin.delete(*(server["id"] for server in servers))
    cloud.assert_consistent()
    assert not any(host.guests() for host in cloud.hosts.values())
    assert user.network.read("/v2.0/ports")["ports"] == []


def _insist(user, method, path, body, wanted):
    """Repeat a request, as a client would, for as long as it meets no listener or a 503."""

    def answer():
        with contextlib.suppress(requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
            response = user.compute.request(method, path, body)
            return response.status_code != 503 and [response]

    (response,) = until(answer, interval=0.2)
    assert response.status_code in wanted, response.text
    return response


def _at_rest(cloud):
    with contextlib.suppress(requests.ConnectionError, Unreachable):
        cloud.assert_consistent()
        return set(cloud.host_states().values()) == {"up"}
