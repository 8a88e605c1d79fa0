"""A host that is alive but cannot work."""

import pytest

from harness import until
from tests.daemons.helpers import monitor

pytestmark = pytest.mark.process


@pytest.mark.parametrize("switch", ["fail/host", "fail/hypervisor"])
def test_an_impaired_host_takes_no_server_and_says_why(operator, switch):
    cloud, admin = operator.cloud, operator.admin

    def problem():
        return {host["name"]: host["problem"] for host in operator.read("/hosts")["hosts"]}["host1"]

    with cloud.hosts["host1"].switched(switch):
        said = until(problem)
        assert "was told" in said
        (service,) = admin.compute.read("/os-services?host=host1")["services"]
        assert (service["state"], service["status"], service["disabled_reason"]) == ("up", "disabled", said)
        assert operator.read("/cells")["cells"][0]["health"] == "degraded"
        found = operator.post("/explanations", flavor_id="1")["explanation"]
        assert found["nearest_misses"] == [{"host": "host1", "lacks": [f"impaired: {said}"]}]
        health = monitor(cloud.ports["host1-monitoring"]).get("/health", expect=503).json()
        assert health == {"status": "impaired", "reason": said}
        assert "1 impaired" in admin.wait_for(admin.create(host="host1"), "ERROR")["fault"]["message"]
    until(lambda: not problem())
    admin.boot(host="host1")
