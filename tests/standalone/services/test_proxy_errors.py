"""Only a service's own answer about a resource proves that the resource is gone. A proxy's error is an outage."""

import contextlib
import json

import pytest

from tests.standalone.services.helpers import make
from tests.standalone.services.test_clients import configure  # noqa: F401
from wharfinger.clients.image import ImageClient
from wharfinger.clients.network import NetworkClient
from wharfinger.clients.volume import VolumeClient
from wharfinger.common.errors import Unreachable
from wharfinger.common.http.server import serving
from wharfinger.common.service.daemon import listen_on

ID = "0b1d5e0c-7a52-4c1e-9d3b-6f2a8c4e1a77"
CLIENTS = {"neutron": NetworkClient, "glance": ImageClient, "cinder": VolumeClient}
CALLS = [
    ("neutron", "port"),
    ("neutron", "delete_port"),
    ("glance", "find"),
    ("glance", "delete"),
    ("cinder", "volume"),
    ("cinder", "snapshot"),
    ("cinder", "find_attachment"),
    ("cinder", "delete_attachment"),
    ("cinder", "delete_volume"),
]
PROXY_PAGES = ["", f"<html><p>The requested URL /{ID} was not found.</p></html>", json.dumps({"message": f"No {ID}"})]


def own_answer(section, message):
    if section == "neutron":
        return json.dumps({"NeutronError": {"type": "PortNotFound", "message": message, "detail": ""}})
    if section == "glance":
        return json.dumps({"message": f"{message}<br /><br />\n\n\n", "code": "404 Not Found", "title": "Not Found"})
    return json.dumps({"itemNotFound": {"code": 404, "message": message}})


@pytest.fixture
def client_of(services, configure):  # noqa: F811
    """A client whose every request about a resource gets this answer."""

    def connect(section, status, body):
        def answer(environ, start_response):
            start_response("200 OK" if "os-services" in environ["PATH_INFO"] else f"{status} Error", [])
            return [body.encode()]

        listener = stack.enter_context(listen_on("127.0.0.1", 0))
        stack.enter_context(serving(answer, listener, threads=1))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        return CLIENTS[section](configure(section, **services.service_login, endpoint_override=url))

    with contextlib.ExitStack() as stack:
        yield connect


@pytest.mark.parametrize("page", PROXY_PAGES)
@pytest.mark.parametrize("status", [403, 404])
def test_a_proxys_error_is_an_outage(client_of, status, page):
    clients = {section: client_of(section, status, page) for section in CLIENTS}
    for section, call in [*CALLS, ("neutron", "bindings"), ("neutron", "network")]:
        with pytest.raises(Unreachable):
            getattr(clients[section], call)(ID)
    with pytest.raises(Unreachable):
        list(clients["glance"].download(ID))


def test_a_service_that_says_that_the_resource_is_gone_is_believed(client_of):
    clients = {section: client_of(section, 404, own_answer(section, f"{ID} is not found.")) for section in CLIENTS}
    assert [getattr(clients[section], call)(ID) for section, call in CALLS] == [None] * len(CALLS)


def test_a_route_that_is_missing_or_hidden_by_policy_proves_nothing(client_of):
    body = "The resource could not be found."
    clients = {section: client_of(section, 404, own_answer(section, body)) for section in CLIENTS}
    for section, call in CALLS:
        with pytest.raises(Unreachable):
            getattr(clients[section], call)(ID)
    assert clients["neutron"].as_user("token").port(ID) is None


def test_a_login_that_cannot_see_other_projects_takes_no_port_for_deleted(services, configure, alice, bob):  # noqa: F811
    port = make(bob, "port", network_id=bob.network_id, device_id=ID)
    login = {"auth_type": "v3token", "auth_url": services.service_login["auth_url"], "token": alice.token}
    client = NetworkClient(configure("neutron", **login, project_id=alice.project_id))
    for call, argument in [(client.port, port["id"]), (client.ports_of, ID)]:
        with pytest.raises(Unreachable, match="role"):
            call(argument)
