from harness import until
from tests.api.helpers import refusal


def test_the_old_name_of_servers_has_only_the_oldest_actions(user, old):
    server_id = old("POST", "/os-volumes_boot", user.server_body(), expect=202).json()["server"]["id"]
    path = f"/os-volumes_boot/{user.wait_for(server_id, 'ACTIVE')['id']}"
    old("POST", f"{path}/action", {"os-stop": None}, expect=202)
    assert user.wait_for(server_id, "SHUTOFF") == user.compute.read(path)["server"]
    assert user.compute.read("/os-volumes_boot/detail") == {"servers": user.servers()}
    assert "no such action" in refusal(old("POST", f"{path}/action", {"pause": None}), 400)
    refusal(user.compute.get(path, version="2.103"), 404)
    old("DELETE", path, expect=204)
    until(lambda: not user.servers())
