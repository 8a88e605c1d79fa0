"""The clients that the daemons use, against the built-in services."""

import hashlib
import json
import signal
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import until
from tests.standalone.services.conftest import section
from tests.standalone.services.helpers import make, make_image, make_network, queue_image
from wharfinger.clients import neighbour
from wharfinger.clients.image import ImageClient
from wharfinger.clients.neighbour import Refused
from wharfinger.clients.network import Address, NetworkClient, Port
from wharfinger.clients.volume import TAG, VolumeClient
from wharfinger.common.concurrency.batching import Batcher
from wharfinger.common.config import loading
from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.common.http.server import serving
from wharfinger.common.model import HostRoute
from wharfinger.common.service.daemon import listen_on
from wharfinger.standalone.services.network_api import MAX_PAGE

NOT_IDS = [str(uuid.uuid4()), "", "..", "a/../b", "x?name=demo"]


@pytest.fixture
def configure(tmp_path):
    def load(name, **options):
        (path := tmp_path / "client.conf").write_text(section(name, **options))
        return loading.load("test", ["--config-file", str(path)], lambda conf: neighbour.register(conf, name))

    return load


@pytest.fixture
def images(services, configure):
    return ImageClient(configure("glance", **services.service_login))


@pytest.fixture
def networks(services, configure):
    return NetworkClient(configure("neutron", **services.service_login))


def refusal(call, *arguments, **keywords):
    with pytest.raises(Refused) as caught:
        call(*arguments, **keywords)
    return caught.value


def test_a_host_downloads_what_the_user_was_shown(images, alice):
    data = bytes(range(256)) * 10_000
    image_id = make_image(alice, data, min_ram=64, hw_disk_bus="scsi", visibility="private")
    image = images.get(alice.token, image_id)
    assert (image.size, image.min_ram, image.properties) == (len(data), 64, {"hw_disk_bus": "scsi"})
    assert hashlib.new(image.hash_algorithm, b"".join(images.download(image_id))).hexdigest() == image.hash_value


def test_an_image_that_the_user_cannot_boot_is_refused(images, alice, bob):
    for image_id in [make_image(bob), *NOT_IDS]:
        assert refusal(images.get, alice.token, image_id).status == 404
    assert "it is queued" in refusal(images.get, alice.token, queue_image(alice)).message
    assert refusal(images.get, "wrong", alice.image_id).status == 401


def test_an_image_without_data_is_not_an_empty_download(images, alice):
    for image_id in [queue_image(alice), *NOT_IDS]:
        with pytest.raises(LookupError):
            list(images.download(image_id))


def test_a_port_is_made_bound_described_and_deleted_for_a_project(networks, alice):
    network_id, device_id = make_network(alice, dns_nameservers=["192.0.2.53"]), str(uuid.uuid4())
    made = networks.create_port({"network_id": network_id, "project_id": alice.project_id, "device_id": device_id})
    port = networks.update_port(made.id, {"binding:host_id": "host1"}, revision=made.revision)
    assert refusal(networks.update_port, made.id, {"name": "late"}, revision=made.revision).status == 412
    assert networks.ports_of(device_id) == [port]
    assert (port.host, networks.as_user(alice.token).port(port.id).host) == ("host1", "")

    vif = networks.describe(port)
    (ip,) = vif.ips
    assert (vif.mac, vif.vif_type, vif.network_name, vif.mtu) == (port.mac, "ovs", "net", 1500)
    assert (ip.cidr, ip.gateway, ip.dns) == ("192.0.2.0/24", "192.0.2.1", ("192.0.2.53",))

    networks.delete_port(port.id)
    networks.delete_port(port.id)
    assert networks.port(port.id) is None


def test_reads_that_wait_for_the_same_network_share_the_next_call(networks, alice, monkeypatch):
    def held_call(service, method, path, *arguments, **options):
        paths.append(path)
        may_answer.wait()
        return call(service, method, path, *arguments, **options)

    port = Port(id="p", network_id=alice.network_id, mac="")
    paths, may_answer, call, batcher = [], threading.Event(), neighbour.Neighbour.call, Batcher(max_wait=600)
    monkeypatch.setattr(neighbour.Neighbour, "call", held_call)
    monkeypatch.setattr(networks, "_batcher", batcher)
    with ThreadPoolExecutor(5) as pool:
        try:
            vifs = [pool.submit(networks.describe, port, new=True) for _ in range(5)]
            until(lambda: [len(waiting) for waiting in list(batcher._lanes.values())] == [4])
        finally:
            may_answer.set()
    assert ({vif.result().network_name for vif in vifs}, paths) == ({"private"}, ["networks"] * 2)


def test_a_subnets_routes_and_ipv6_mode_are_described(services, configure):
    """The built-in service has neither, so a stand-in answers in Neutron's form."""
    route = {"destination": "2001:db8:9::/48", "nexthop": "2001:db8::9"}
    subnet = {"id": "s", "cidr": "2001:db8::/64", "ipv6_address_mode": "slaac", "host_routes": [route]}

    def neutron(environ, start_response):
        start_response("200 OK", [("Content-Type", "application/json")])
        answer = {"subnets": [subnet]} if "subnets" in environ["PATH_INFO"] else {"networks": [{"id": "n"}]}
        return [json.dumps(answer).encode()]

    port = Port(id="p", network_id="n", mac="", fixed_ips=(Address(subnet_id="s", ip_address="2001:db8::5"),))
    with listen_on("127.0.0.1", 0) as listener, serving(neutron, listener, threads=1):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v2.0"
        client = NetworkClient(configure("neutron", **services.service_login, endpoint_override=url))
        (ip,) = client.describe(port, new=True).ips
    assert (ip.ipv6_mode, ip.routes) == ("slaac", (HostRoute(**route),))


def test_a_volume_service_that_ignores_a_filter_loses_nothing_that_lacks_our_tag(services, configure):
    common, deleted = {"status": "available", "size": 1, "volume_id": "v"}, []
    common["os-extended-snapshot-attributes:project_id"] = "p"
    listed = [{"id": name, "metadata": {TAG: name}, **common} for name in ("ours", "other")] + [{"id": "own", **common}]

    def cinder(environ, start_response):
        if environ["REQUEST_METHOD"] == "DELETE":
            deleted.append(environ["PATH_INFO"])
        start_response("200 OK", [("Content-Type", "application/json")])
        return [json.dumps({"volumes": listed, "snapshots": listed}).encode()]

    with listen_on("127.0.0.1", 0) as listener, serving(cinder, listener, threads=1):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v3"
        client = VolumeClient(configure("cinder", **services.service_login, endpoint_override=url))
        assert [volume.id for volume in client.volumes_with_tag("ours")] == ["ours"]
        assert client.delete_snapshots("ours")
    assert deleted == ["/v3/snapshots/ours"]


def test_no_device_is_not_every_device(networks, alice):
    make(alice, "port", network_id=alice.network_id)
    assert networks.ports_of("") == []


def test_as_a_user_the_client_sees_only_what_they_do(networks, alice, bob):
    own, other = make_network(alice), make_network(bob)
    port, client = make(bob, "port", network_id=other), networks.as_user(alice.token)
    assert [network.id for network in client.networks(alice.project_id)] == [own, alice.network_id]
    assert client.port(port["id"]) is None
    for network_id in [other, *NOT_IDS]:
        assert refusal(client.network, network_id).status == 404
    assert networks.port(port["id"]).project_id == bob.project_id


def test_security_groups_are_found_by_name_or_id_on_any_page(networks, alice):
    twins = [make(alice, "security_group", name="twin")["id"] for _ in range(MAX_PAGE)]
    web, client = make(alice, "security_group", name="web")["id"], networks.as_user(alice.token)
    assert client.security_group_ids(alice.project_id, ["web", twins[0], web]) == [web, twins[0]]
    assert refusal(client.security_group_ids, alice.project_id, ["twin"]).status == 409
    assert refusal(client.security_group_ids, alice.project_id, ["db"]).status == 404


def test_a_refusal_carries_the_services_own_words(networks, alice):
    fields = {"network_id": alice.network_id, "fixed_ips": [{"ip_address": "10.0.0.1"}]}
    assert refusal(networks.create_port, fields).message == "IP address 10.0.0.1 is already allocated."


@pytest.mark.parametrize("suffix", ["", "/", "/v2.0", "/v2.0/"])
def test_an_endpoint_works_with_or_without_its_version(services, configure, alice, suffix):
    client = NetworkClient(configure("neutron", endpoint_override=services.urls["network"] + suffix))
    assert client.as_user(alice.token).network(alice.network_id).name == "private"


def test_our_own_wrong_password_is_an_outage_and_not_the_users_error(services, configure, alice):
    client = NetworkClient(configure("neutron", **services.service_login | {"password": "mistyped"}))
    with pytest.raises(Unreachable) as caught:
        client.network(alice.network_id)
    assert "mistyped" not in str(caught.value)


@pytest.mark.parametrize(("options", "named"), [({}, "auth_type"), ({"auth_type": "password"}, "auth_url")])
def test_missing_credentials_are_named_at_the_start(configure, options, named):
    with pytest.raises(SetupError, match=rf"\[neutron\].*{named}"):
        NetworkClient(configure("neutron", **options))


def test_a_frozen_or_dead_service_is_an_outage_that_ends_with_its_return(start_services, configure):
    services = start_services()
    image_id = make_image(services.demo, bytes(64 << 20))
    images = ImageClient(configure("glance", **services.service_login))
    impatient = NetworkClient(configure("neutron", **services.service_login, timeout=1))
    download = images.download(image_id)
    next(download)

    services.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(Unreachable):
            impatient.ports_of("device")
    finally:
        services.stop(signal.SIGKILL)
    with pytest.raises(Unreachable, match="was interrupted"):
        list(download)
    with pytest.raises(Unreachable):
        images.get(services.demo.token, image_id)

    services.start()
    assert sum(map(len, images.download(image_id))) == 64 << 20
