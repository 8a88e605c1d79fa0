"""Our own routes on MariaDB and RabbitMQ, with daemons that fall silent."""

import contextlib
import json

import pytest
import sqlalchemy as sa

from harness import until
from tests.operator.client import Operator
from wharfinger.api.operator import rpc

pytestmark = [pytest.mark.real, pytest.mark.slow]


@pytest.fixture(scope="module")
def operator(start_module_cloud):
    return Operator(start_module_cloud("--distributed", "--hosts", 2))


def forget(operator, server_id):
    """As a restore would, for a server that was made after the backup and is alone on its host."""

    def work(db):
        statements = [
            "UPDATE resource_providers SET used = '{}' "
            "WHERE id IN (SELECT provider_id FROM allocations WHERE consumer_id = :id)",
            "DELETE FROM allocations WHERE consumer_id = :id",
            "DELETE FROM consumers WHERE id = :id",
            *(f"DELETE FROM {table} WHERE server_id = :id" for table in ("claims", "attachments", "operations")),
            "DELETE FROM servers WHERE id = :id",
        ]
        for statement in statements:
            db.execute(sa.text(statement), {"id": server_id})

    with contextlib.closing(operator.cloud.api_database()) as database:
        database.write(work)


def test_forgotten_guests_are_found_and_settled(operator):
    kept, removed = (operator.admin.boot(host=host)["id"] for host in ("host1", "host2"))
    operator.cloud.assert_consistent()
    for server_id in (kept, removed):
        forget(operator, server_id)
    done = operator.cloud.openstack("wharfinger", "audit", "-f", "json", check=False)
    listed = [(row["Finding"], row["Server"]) for row in json.loads(done.stdout)]
    assert (done.returncode, listed) == (1, [("unknown guest", kept), ("unknown guest", removed)])
    operator.settle("keep", "host1", kept)
    operator.settle("remove", "host2", removed)
    operator.wait_until_consistent()
    operator.cloud.assert_consistent()
    assert [server["id"] for server in operator.admin.servers()] == [kept]
    assert operator.read(f"/explanations/{kept}")["explanation"]["placed"] == {"host2": 1}
    assert operator.read("/capacity?by=cloud&flavor_id=1")["capacity"][0]["fits"] == 1999
    assert operator.read("/cells")["cells"][0]["claims"] == 1


def test_a_host_that_is_up_but_does_not_answer_is_not_taken_for_empty(operator):
    with operator.cloud.paused("host1"):
        assert operator.audit() == {("host not heard from", "host1", None)}
    operator.wait_until_consistent()


def test_operations_say_when_no_conductor_is_at_work(operator):
    server_id = operator.admin.boot(host="host2")["id"]
    with operator.cloud.paused("conductor"):
        operator.admin.act(server_id, "os-stop")
        until(
            lambda: "none has processed" in operator.read("/operations?host=host2")["operations"][0]["waits_for"],
            interval=1,
        )
    operator.admin.wait_for(server_id, "SHUTOFF")


def test_an_audit_is_not_left_in_the_queue_of_a_conductor_that_does_not_run(operator):
    with operator.cloud.paused("conductor"):
        # It would be a timeout of the client's if the API waited as long as it does for an audit's page.
        reply = operator.admin.compute.get("/wharfinger/audit", timeout=rpc.TIMEOUT_SECONDS / 2, expect=503)
    assert "No conductor has answered" in reply.text
    operator.wait_until_consistent()
