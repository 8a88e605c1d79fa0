import datetime
import os
import socket

import pytest

from harness import Client, Cloud, until
from tests.cloud import configs, consistency
from tests.cloud.steps import client_of, device, switched
from wharfinger.clients.network import NetworkClient
from wharfinger.common.errors import Unreachable
from wharfinger.standalone.layout import ADDRESS


def revoke(cloud, token):
    cloud.admin.identity.delete("/auth/tokens", headers={"X-Subject-Token": token}, expect=204)


def add_credential(user, **fields):
    asked = {"application_credential": {"name": os.urandom(4).hex(), **fields}}
    made = user.identity.post(f"/users/{user.id}/application_credentials", asked, expect=201).json()
    return {name: made["application_credential"][name] for name in ("id", "secret")}


def token_of(user, credential):
    auth = {"identity": {"methods": ["application_credential"], "application_credential": credential}}
    return Client(user.identity.url).post("/auth/tokens", {"auth": auth}, expect=201).headers["X-Subject-Token"]


def test_a_token_is_validated_once_and_kept_in_memcached(cloud):
    user = cloud.new_user()
    user.servers()
    with cloud.neighbours.paused("keystone"):
        user.compute.read("/servers")
    revoke(cloud, user.token)
    user.servers()
    cloud.neighbours.forget_tokens()
    user.compute.get("/servers", expect=401)
    Client(user.compute.url, "nonsense").get("/servers", expect=401)


def test_without_memcached_a_token_is_kept_in_the_process_for_the_time_set(cloud, tmp_path):
    options = configs.wharfinger(cloud.neighbours)
    del options["keystone_authtoken"]["memcached_servers"]
    options["keystone_authtoken"]["token_cache_time"] = 8
    user = cloud.new_user()
    with Cloud(tmp_path / "cloud", "--hosts", 1, control_config=configs.render(options)) as alone:
        compute = Client(f"http://{ADDRESS}:{alone.ports['api']}/v2.1", user.token)
        rules = [{"service": "compute", "method": "GET", "path": "/v2.1/flavors"}]
        limited = Client(compute.url, token_of(user, add_credential(user, access_rules=rules)))
        assert (limited.get("/flavors").status_code, limited.get("/servers").status_code) == (200, 401)
        compute.read("/servers")
        with cloud.neighbours.paused("keystone"):
            compute.read("/servers")
        revoke(cloud, user.token)
        until(lambda: compute.get("/servers").status_code == 401, interval=0.3)
    assert "deprecated" not in (alone.logs() + cloud.logs()).lower()


def test_an_operation_outlives_its_users_token(cloud):
    user = cloud.new_user()
    mapping = [device("volume", user.add_volume()), device("blank", volume_size=1, doomed=True)]
    with cloud.paused("conductor"):
        server_id = user.create(imageRef=user.add_image(), block_device_mapping_v2=mapping)
        revoke(cloud, user.token)
        cloud.neighbours.forget_tokens()
        user.network.get("/v2.0/ports", expect=401)
    user = cloud.login_as(user.project_name)
    until(lambda: user.compute.get("/servers").ok)
    user.wait_for(server_id, "ACTIVE")
    consistency.assert_agree(cloud, user)

    with switched(cloud.hosts.values(), "hold/snapshot"):
        user.act(server_id, "shelve")
        cloud.admin.identity.delete(f"/users/{user.id}", expect=204)
        cloud.neighbours.forget_tokens()
    cloud.admin.wait_for(server_id, "SHELVED_OFFLOADED")
    cloud.admin.delete(server_id)
    left = f"/volumes/detail?all_tenants=1&project_id={user.project_id}"
    until(lambda: [item["status"] for item in cloud.admin.volume.read(left)["volumes"]] == ["available"], interval=0.3)


def test_an_application_credential_does_just_what_its_rules_allow(cloud, user):
    rules = [{"service": "compute", "method": "POST", "path": "/v2.1/servers"}]
    token = token_of(user, add_credential(user, access_rules=rules))
    compute = Client(user.compute.url, token, "compute")
    compute.get("/servers", expect=401)
    for client, path in ((user.network, "/v2.0/networks"), (user.placement, "/traits")):
        Client(client.url, token).get(path, expect=401)
    # The neighbours take it from us because it comes with our service token.
    body = user.server_body(block_device_mapping_v2=[device("blank", volume_size=1)])
    user.wait_for(compute.post("/servers", body, expect=202).json()["server"]["id"], "ACTIVE")


def test_an_expired_token_is_taken_only_with_a_services(cloud, user):
    soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=8)
    token = token_of(user, add_credential(user, expires_at=f"{soon:%Y-%m-%dT%H:%M:%S}"))
    compute = Client(user.compute.url, token, "compute")
    until(lambda: compute.get("/servers").status_code == 401, interval=0.5)
    compute.get("/servers", headers={"X-Service-Token": user.token}, expect=401)
    with_service_token = {"X-Service-Token": cloud.login_as("neutron", "service").token}
    server = compute.post("/servers", user.server_body(), headers=with_service_token, expect=202).json()["server"]
    user.wait_for(server["id"], "ACTIVE")


def test_the_service_can_log_in_with_an_application_credential(cloud, tmp_path):
    service = cloud.login_as("wharfinger", "service")
    credential = {f"application_credential_{name}": value for name, value in add_credential(service).items()}
    login = {"auth_type": "v3applicationcredential", "auth_url": service.identity.url, **credential}
    client = client_of(NetworkClient, tmp_path, login)
    assert client.network(cloud.admin.network_id).name == "private"
    assert client.as_user(cloud.demo.token).network(cloud.admin.network_id).name == "private"


def test_the_endpoint_is_that_of_the_region_and_interface_set(cloud, tmp_path):
    identity, network_id = cloud.admin.identity, cloud.admin.network_id
    (service,) = identity.read("/services?type=network")["services"]
    region = identity.post("/regions", {"region": {}}, expect=201).json()["region"]["id"]
    login = configs.login(cloud.neighbours, "wharfinger")
    with socket.socket() as closed:
        closed.bind((ADDRESS, 0))
        url = f"http://{ADDRESS}:{closed.getsockname()[1]}"
        made = [
            identity.post("/endpoints", {"endpoint": {"service_id": service["id"], "region_id": region, **place}})
            for place in (
                {"interface": "internal", "url": url},
                {"interface": "public", "url": cloud.admin.network.url},
            )
        ]
        try:
            assert client_of(NetworkClient, tmp_path, login).network(network_id).name == "private"
            with pytest.raises(Unreachable, match=url):
                client_of(NetworkClient, tmp_path, login | {"region_name": region}).network(network_id)
            public = login | {"region_name": region, "valid_interfaces": "public"}
            assert client_of(NetworkClient, tmp_path, public).network(network_id).name == "private"
        finally:
            for reply in made:
                identity.delete(f"/endpoints/{reply.json()['endpoint']['id']}", expect=204)
