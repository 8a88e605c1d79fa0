"""What a host can do at the image gateway with all that its orders have given it."""

import contextlib
import time

import pytest

from harness import Client, until
from tests.scenarios import steps
from tests.scenarios.test_images import begin_snapshot, snapshot
from tests.simulator.api import commands
from wharfinger.clients.image_gateway import HeldTickets
from wharfinger.common.protocol import image_tickets
from wharfinger.common.protocol.image_tickets import HEADER, Right

# The tickets are read from the hosts' memory, and they expire in virtual time.
pytestmark = pytest.mark.only_simulated

FSID = "0f0e0d0c-0b0a-4908-8706-050403020100"


@pytest.fixture
def cloud(start_cloud):
    return start_cloud("--hosts", 3)


@pytest.fixture
def held(cloud, monkeypatch):
    """`held("host1")` is the last ticket of each kind that the host has received, by right and image."""
    received, add = [], HeldTickets.add

    def record(self, access):
        received.extend(access.tickets if access else ())
        add(self, access)

    monkeypatch.setattr(HeldTickets, "add", record)
    ids = cloud.host_ids()

    def held(host):
        parsed = ((image_tickets.parse(text), text) for text in received)
        return {(ticket.right, ticket.image_id): text for ticket, text in parsed if ticket.host_id == ids[host]}

    return held


def ask(cloud, ticket, method, path, **request):
    gateway = Client(f"http://127.0.0.1:{cloud.ports['images']}")
    return gateway.request(method, path, headers={HEADER: ticket}, **request)


def glance(cloud):
    images = cloud.admin.image.read("/v2/images?limit=1000")["images"]
    return {image["id"]: (image, cloud.admin.image.get(f"/v2/images/{image['id']}/file").content) for image in images}


@contextlib.contextmanager
def taking_snapshot(cloud, held, host, server_id):
    with cloud.hosts[host].switched("hold/snapshot"):
        image_id = begin_snapshot(cloud, server_id)
        until(lambda: (Right.FILL, image_id) in held(host))
        yield image_id
    until(lambda: cloud.admin.server(server_id)["OS-EXT-STS:task_state"] is None)


def test_a_host_gets_tickets_only_for_its_own_orders_and_can_do_nothing_else(cloud, held):
    demo, mine, theirs = cloud.admin.image_id, steps.boot_on(cloud, "host1"), steps.boot_on(cloud, "host2")
    data = {server_id: steps.write_data(cloud, server_id).encode() for server_id in (mine, theirs)}
    my_old, their_old = snapshot(cloud, mine), snapshot(cloud, theirs)
    with taking_snapshot(cloud, held, "host1", mine) as my_new, taking_snapshot(cloud, held, "host2", theirs) as new:
        tickets, before = held("host1"), glance(cloud)
        own = {(right, image_id) for right in (Right.FILL, Right.WATCH) for image_id in (my_old, my_new)}
        assert tickets.keys() == {(Right.READ, demo), *own}
        assert held("host3") == {}
        assert ask(cloud, tickets[Right.READ, demo], "GET", f"/v1/images/{demo}/file").content == before[demo][1]

        images = demo, my_old, my_new, their_old, new
        altered = [text.replace(one, other) for (_, one), text in tickets.items() for other in (their_old, new)]
        upgraded = tickets[Right.WATCH, my_old].replace("watch", "read")
        for image_id in images:
            location = {"url": f"rbd://{FSID}/images/{image_id}/snap"}
            for right, method, part, request in (
                (Right.READ, "GET", "file", {}),
                (Right.WATCH, "GET", "size", {}),
                (Right.FILL, "PUT", "file", {"data": b"forged", "params": {"disk_format": "vhdx"}}),
                (Right.FILL, "PUT", "location", {"params": location}),
            ):
                for ticket in {"", "é", upgraded, *altered, *tickets.values()} - {tickets.get((right, image_id))}:
                    ask(cloud, ticket, method, f"/v1/images/{image_id}/{part}", expect=403, **request)

        fill = tickets[Right.FILL, my_old]
        ask(cloud, fill, "PUT", f"/v1/images/{my_old}/file", data=b"again", expect=409)
        ask(cloud, fill, "PUT", f"/v1/images/{my_old}/location?url=rbd://{FSID}/images/{my_old}/snap", expect=409)

        fill = tickets[Right.FILL, my_new]
        for url in (
            f"rbd://{FSID}/images/{their_old}/snap",
            f"rbd://{FSID}/images/{my_new}/../{their_old}/snap",
            f"rbd://{FSID}/images%2F{their_old}%2Fsnap/{my_new}/snap",
            f"rbd://{FSID}/images/{my_new}/snap\n",
            f"file:///var/lib/glance/images/{their_old}",
            f"http://images.example.org/{my_new}/snap",
        ):
            ask(cloud, fill, "PUT", f"/v1/images/{my_new}/location", params={"url": url}, expect=403)
        ask(cloud, fill, "PUT", f"/v1/images/{my_new}/file?disk_format=raw%22", data=b"x", expect=400)

        for ticket in tickets.values():
            for path in ("/v1/images", "/v2/images", f"/v2/images/{my_new}", f"/v1/images/{my_new}/file"):
                for method in ("DELETE", "PATCH", "POST", *["GET"] * ("file" not in path)):
                    assert ask(cloud, ticket, method, path).status_code in (404, 405)
            Client(cloud.admin.image.url, ticket).get("/v2/images", expect=401)
        assert glance(cloud) == before
    assert (glance(cloud)[my_new][1], glance(cloud)[new][1]) == (data[mine], data[theirs])
    assert image_tickets.PREFIX not in cloud.logs()
    for path in filter(lambda path: path.is_file(), cloud.dir.rglob("*")):
        assert image_tickets.PREFIX.encode() not in path.read_bytes(), path


def test_a_ticket_expires_but_an_order_that_waits_keeps_a_valid_one(cloud, held):
    server_id, demo = steps.boot_on(cloud, "host1"), cloud.admin.image_id
    data = steps.write_data(cloud, server_id).encode()
    with taking_snapshot(cloud, held, "host1", server_id) as image_id:
        first = held("host1")
        time.sleep(Right.FILL.seconds + 2)
        for right, method, target in ((Right.READ, "GET", demo), (Right.FILL, "PUT", image_id)):
            assert "expired" in ask(cloud, first[right, target], method, f"/v1/images/{target}/file", expect=403).text
    assert glance(cloud)[image_id][1] == data
    assert "must wait" not in cloud.logs().partition(image_id)[2]
    assert ask(cloud, first[Right.WATCH, image_id], "GET", f"/v1/images/{image_id}/size").json() == {"size": len(data)}


def test_a_revoked_hosts_tickets_are_refused_at_once(cloud, held):
    demo = cloud.admin.image_id
    for host in ("host1", "host2"):
        steps.boot_on(cloud, host)
    ask(cloud, held("host1")[Right.READ, demo], "GET", f"/v1/images/{demo}/file", expect=200)
    commands.wharfinger("host", "revoke", "host1", "--config-file", cloud.config_file("conductor"))
    for host, status in (("host1", 403), ("host2", 200)):
        ask(cloud, held(host)[Right.READ, demo], "GET", f"/v1/images/{demo}/file", expect=status)


def test_the_ticket_of_a_deleted_snapshot_brings_nothing_back(cloud, held):
    server_id = steps.boot_on(cloud, "host1")
    with taking_snapshot(cloud, held, "host1", server_id) as image_id:
        cloud.admin.image.delete(f"/v2/images/{image_id}", expect=204)
        ask(cloud, held("host1")[Right.FILL, image_id], "PUT", f"/v1/images/{image_id}/file", data=b"x", expect=410)
    assert "could not be found" in steps.cause_of_failure(cloud.admin, server_id, "createImage")
    assert image_id not in glance(cloud)


def test_a_rescue_gives_only_the_rescue_image_and_a_move_gives_the_destination_the_servers(cloud, held):
    rescue_image = snapshot(cloud, steps.boot_on(cloud, "host3"))
    server_id = steps.boot_on(cloud, "host1")
    cloud.admin.act(server_id, "migrate", {"host": "host2"})
    cloud.admin.wait_for(server_id, "VERIFY_RESIZE")
    cloud.admin.act(server_id, "confirmResize", expect=204)
    cloud.admin.wait_for(server_id, "ACTIVE")
    cloud.admin.act(server_id, "rescue", {"rescue_image_ref": rescue_image}, expect=200)
    cloud.admin.wait_for(server_id, "RESCUE")
    assert held("host2").keys() == {(Right.READ, cloud.admin.image_id), (Right.READ, rescue_image)}
    assert held("host1").keys() == {(Right.READ, cloud.admin.image_id)}
