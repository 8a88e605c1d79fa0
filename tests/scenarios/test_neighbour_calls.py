"""The calls that a request causes in the image, network and volume services."""

import re

import pytest

from tests.standalone.services import volume_steps as volumes
from wharfinger.clients.neighbour import Neighbour
from wharfinger.common.request_ids import HEADER

pytestmark = pytest.mark.only_simulated

CALLER_ID = "req-00000000-0000-4000-8000-000000000000"


@pytest.fixture
def calls(cloud, monkeypatch):
    """Returns the method and path, without IDs, of each call that carried a request ID. Extensions are read rarely."""
    sent, call = [], Neighbour.call

    def record(*arguments, **options):
        response = call(*arguments, **options)
        sent.append(response.request)
        return response

    def carrying(request_id):
        listed = (f"{each.method} {each.path_url}" for each in sent if each.headers.get(HEADER) == request_id)
        return [re.sub(r"/v[0-9.]+/|\?.*|/[0-9a-f-]{32,}", "", text) for text in listed if "extensions" not in text]

    monkeypatch.setattr(Neighbour, "call", record)
    return carrying


def create(user, headers=None, **fields):
    reply = user.compute.post("/servers", user.server_body(**fields), headers=headers or {}, expect=202)
    return user.wait_for(reply.json()["server"]["id"], "ACTIVE")["id"], reply.headers[HEADER]


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize(("limit", "quota_call"), [(-1, "GET quotas"), (500, "GET quotas/details")])
def test_a_boot_and_a_delete_make_only_the_calls_that_they_need(cloud, calls, limit, quota_call, is_named):
    user = cloud.new_user()
    cloud.admin.network.put(f"/v2.0/quotas/{user.project_id}", {"quota": {"port": limit}}, expect=200)
    user.boot()
    server_id, request_id = create(user, **({} if is_named else {"networks": "auto"}))
    api = ["GET images", *["GET networks"] * (1 if is_named else 2), quota_call]
    conductor = ["POST ports", "GET security-groups", "GET networks", "GET subnets"]
    assert calls(request_id) == [*api, *conductor]
    deleted = user.compute.delete(f"/servers/{server_id}", expect=204)
    user.delete(server_id)
    assert calls(deleted.headers[HEADER]) == ["GET ports", "DELETE ports"]


def test_a_hosts_upload_carries_the_id(cloud, calls):
    user = cloud.new_user()
    server_id = user.boot(networks="none")["id"]
    request_id = user.act(server_id, "createImage", {"name": "copy"}).headers[HEADER]
    user.wait_for(server_id, "ACTIVE")
    assert "PUT images/file" in calls(request_id)


def test_the_apis_calls_carry_the_id_that_its_caller_sent(cloud, calls):
    user = cloud.new_user()
    fields = volumes.root("image", user.image_id, volume_size=1) | {"networks": "none"}
    _, request_id = create(user, {HEADER: CALLER_ID}, **fields)
    assert calls(CALLER_ID) == ["GET images", "POST volumes"]
    assert "POST attachments/action" in calls(request_id)

    _, request_id = create(user, {HEADER: "req-not-an-id"}, **fields)
    assert "POST volumes" in calls(request_id)
