"""Bindings and attachments follow a server wherever it goes, and through whatever fails on the way."""

import contextlib
import threading

import pytest

from harness import until
from tests.api.helpers import HOST, LIVE
from tests.cloud import consistency
from tests.cloud.steps import device, do, fenced, last_action, live_migrate, on_volume, other_hosts, switched


@contextlib.contextmanager
def never_free(user, volume_id):
    seen, done = set(), threading.Event()

    def watch():
        while not done.wait(0.1):
            seen.add(user.volume.read(f"/volumes/{volume_id}")["volume"]["status"])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    assert seen
    assert "available" not in seen


def test_ports_and_volumes_follow_every_move(cloud, user):
    root, port_id = user.add_volume(bootable=True), user.add_port()
    networks = [{"port": port_id}, {"uuid": user.network_id}]
    server = user.boot(**on_volume(root, device("blank", volume_size=1)), networks=networks)
    server_id = server["id"]

    @contextlib.contextmanager
    def moving(*, back=False):
        source = consistency.host_of(cloud, server_id)
        yield source
        consistency.assert_agree(cloud, user)
        assert (consistency.host_of(cloud, server_id) == source) == back
        assert user.server(server_id)["addresses"] == server["addresses"]

    with never_free(user, root):
        with moving():
            do(user, server_id, "resize", {"flavorRef": "2"}, "VERIFY_RESIZE")
            assert consistency.bindings(cloud, port_id) == {consistency.host_of(cloud, server_id): "ACTIVE"}
            do(user, server_id, "confirmResize", expect=204)
        with moving(back=True):
            do(cloud.admin, server_id, "migrate", then="VERIFY_RESIZE")
            do(user, server_id, "revertResize")
        with moving() as source:
            with cloud.hosts[source].switched("hold/live"):
                cloud.admin.act(server_id, "os-migrateLive", LIVE)
                path = f"/os-migrations?instance_uuid={server_id}&status=running"
                (migration,) = until(lambda: cloud.admin.compute.read(path)["migrations"])
                destination = migration["dest_compute"]
                assert consistency.bindings(cloud, port_id) == {source: "ACTIVE", destination: "INACTIVE"}
                assert cloud.admin.port(port_id)["binding:profile"] == {"migrating_to": destination}
                assert cloud.neighbours.exported_to(root) == sorted([source, destination])
            user.wait_for(server_id, "ACTIVE")
        with moving():
            do(user, server_id, "shelve", then="SHELVED_OFFLOADED")
        with moving():
            do(user, server_id, "unshelve")
        with moving() as source, fenced(cloud, source):
            do(cloud.admin, server_id, "evacuate", {}, "SHUTOFF", expect=200)
            consistency.assert_agree(cloud, user)
    cloud.assert_consistent()


@pytest.mark.parametrize("obstacle", ["fail/listen", "fail/export", "fail/binding"])
def test_a_live_migration_whose_destination_cannot_be_prepared_leaves_nothing_there(cloud, user, obstacle):
    root = user.add_volume(bootable=True)
    server_id = user.boot(**on_volume(root))["id"]
    source, before = consistency.host_of(cloud, server_id), consistency.links(cloud, root)
    with switched(other_hosts(cloud, server_id), obstacle):
        assert live_migrate(cloud, server_id)[HOST] == source
    consistency.assert_agree(cloud, user)
    assert consistency.links(cloud, root) == before
    assert live_migrate(cloud, server_id)[HOST] != source
    consistency.assert_agree(cloud, user)


@pytest.mark.parametrize("obstacle", ["fail/receive", "fail/export", "fail/binding"])
def test_a_resize_that_fails_at_its_destination_returns_with_its_port_and_volume(cloud, user, obstacle):
    server_id = user.boot(block_device_mapping_v2=[device("blank", volume_size=1)])["id"]
    source = consistency.host_of(cloud, server_id)
    with switched(other_hosts(cloud, server_id), obstacle):
        do(user, server_id, "resize", {"flavorRef": "2"})
    assert consistency.host_of(cloud, server_id) == source
    consistency.assert_agree(cloud, user)


def test_a_build_that_fails_on_its_first_host_ends_with_just_what_was_asked_for(cloud, user):
    root, port_id = user.add_volume(bootable=True), user.add_port()
    with switched(cloud.hosts.values(), "hold/spawn"):
        server_id = user.create(**on_volume(root), networks=[{"port": port_id}, {"uuid": user.network_id}])
        (first,) = until(lambda: [host for host in cloud.hosts.values() if server_id in host.guests()])
        with never_free(user, root), first.switched("fail/spawn"):
            for host in cloud.hosts.values():
                host.clear("hold/spawn")
            user.wait_for(server_id, "ACTIVE")
    assert consistency.host_of(cloud, server_id) != first.name
    assert len(user.ports()) == 2
    consistency.assert_agree(cloud, user)


def test_a_build_that_fails_everywhere_removes_what_was_made_and_nothing_that_was_brought(cloud, user):
    volume_id, port_id = user.add_volume(), user.add_port()
    mapping = [device("image", user.image_id, root=True, volume_size=1), device("volume", volume_id, doomed=True)]
    networks = [{"port": port_id}, {"uuid": user.network_id}]
    with switched(cloud.hosts.values(), "fail/spawn"):
        user.wait_for(user.create(imageRef=None, block_device_mapping_v2=mapping, networks=networks), "ERROR")
    until(lambda: (list(user.ports()), list(user.volumes())) == ([port_id], [volume_id]), interval=0.3)
    consistency.assert_agree(cloud, user)


@pytest.mark.parametrize("daemon", ["conductor", "scheduler"])
def test_a_server_deleted_before_it_is_placed_gives_its_volume_back(cloud, user, daemon):
    root = user.add_volume(bootable=True)
    with cloud.paused(daemon):
        server_id = user.create(**on_volume(root))
        assert user.volumes()[root]["status"] == "reserved"
        user.compute.delete(f"/servers/{server_id}", expect=204)
    user.wait_for_volume(root, "available")
    until(lambda: not user.servers())


def test_an_unshelve_that_neutron_fails_holds_nothing_and_can_be_tried_again(cloud, user):
    server_id = user.boot(block_device_mapping_v2=[device("blank", volume_size=1)])["id"]
    do(user, server_id, "shelve", then="SHELVED_OFFLOADED")
    consistency.assert_agree(cloud, user)
    shelved, (port,) = cloud.admin.server(server_id), user.ports().values()
    assert (shelved[HOST], shelved["OS-EXT-AZ:availability_zone"], port["device_id"]) == (None, "", server_id)

    with switched(cloud.hosts.values(), "fail/binding"):
        do(user, server_id, "unshelve", then="SHELVED_OFFLOADED")
    assert last_action(user, server_id)["events"][0]["result"] == "Error"
    until(lambda: cloud.allocations(server_id) == {})
    consistency.assert_agree(cloud, user)

    # An error of Neutron's own is waited out.
    with switched(cloud.hosts.values(), "fail/port"):
        user.act(server_id, "unshelve")
        until(lambda: f"Server {server_id} must wait" in cloud.log_file("conductor").read_text())
    user.wait_for(server_id, "ACTIVE")
    consistency.assert_agree(cloud, user)


def test_volumes_come_and_go_while_a_server_is_shelved(cloud, user):
    leaving, joining = user.add_volume(), user.add_volume()
    server_id = user.boot(block_device_mapping_v2=[device("volume", leaving)], networks="none")["id"]
    do(user, server_id, "shelve", then="SHELVED_OFFLOADED")
    user.attach(server_id, joining)
    user.detach(server_id, leaving)
    user.wait_for_volume(leaving, "available")
    user.wait_for_volume(joining, "in-use")
    assert (len(consistency.links(cloud, joining)), cloud.neighbours.exported_to(joining)) == (1, [])
    do(user, server_id, "unshelve")
    assert user.attached(server_id) == [joining]
    consistency.assert_agree(cloud, user)
