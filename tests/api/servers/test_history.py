from harness import until
from tests.api.helpers import pages, refusal


def history(user, server_id, query=""):
    return user.compute.read(f"/servers/{server_id}/os-instance-actions?{query}")["instanceActions"]


def action(user, server_id, request_id, **options):
    return user.compute.read(f"/servers/{server_id}/os-instance-actions/{request_id}", **options)["instanceAction"]


def test_each_accepted_request_is_an_action_that_outlives_the_server(user):
    server_id = user.boot()["id"]
    request_id = user.act(server_id, "os-stop").headers["X-OpenStack-Request-ID"]
    user.wait_for(server_id, "SHUTOFF")
    user.act(server_id, "os-stop", expect=409)
    user.delete(server_id)

    listed = delete, stop, create = history(user, server_id)
    assert [item["action"] for item in listed] == ["delete", "stop", "create"]
    assert (stop["request_id"], stop["user_id"], stop["message"]) == (request_id, user.id, None)
    assert [event["result"] for event in action(user, server_id, request_id)["events"]] == ["Success"]
    assert history(user, server_id, f"changes-since={stop['updated_at']}") == [delete, stop]
    assert history(user, server_id, f"changes-before={stop['updated_at']}") == [stop, create]

    path = f"/servers/{server_id}/os-instance-actions"
    assert list(pages(user.compute, f"{path}?limit=2", "instanceActions", "links")) == [[delete, stop], [create]]
    refusal(user.compute.get(path, version="2.20"), 404)
    refusal(user.compute.get(f"{path}/req-unknown"), 404)


def test_the_owner_sees_the_cause_of_a_failure_and_the_operator_its_host(cloud, user):
    with cloud.hosts["host1"].switched("fail/spawn"), cloud.hosts["host2"].switched("fail/spawn"):
        server = user.wait_for(user.create(), "ERROR")
    (create,) = history(user, server["id"])
    assert create["message"] == "Error"

    (event,) = action(user, server["id"], create["request_id"])["events"]
    assert (event["result"], event["details"]) == ("Error", server["fault"]["message"])
    assert "spawn" in event["details"]
    assert not any(host in str(event) for host in cloud.hosts)
    assert "events" not in action(user, server["id"], create["request_id"], version="2.50")

    (event,) = action(cloud.admin, server["id"], create["request_id"], version="2.1")["events"]
    assert any(host in event["traceback"] for host in cloud.hosts)


def test_an_action_under_way_and_then_overtaken(cloud):
    admin = cloud.admin
    with cloud.hosts["host1"].switched("hold/spawn"):
        server_id = admin.create(host="host1")
        request_id = history(admin, server_id)[0]["request_id"]
        (event,) = action(admin, server_id, request_id)["events"]
        assert (event["result"], event["finish_time"]) == (None, None)
        admin.compute.delete(f"/servers/{server_id}", expect=204)
    (event,) = action(admin, server_id, request_id)["events"]
    assert event["result"] == "Error"
    assert "later request" in event["details"]
    until(lambda: not admin.servers())
