"""What operators are told about an operation that is waiting."""

from tests.simulator.users import FLAVORS
from wharfinger.apidb.schema.tables import operations
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.operation_status import load_operation_statuses
from wharfinger.conductor.engine import waits


def waits_for(sim):
    active = [operations.c.active_for.is_not(None)]
    (status,) = sim.cloud.read(lambda db: load_operation_statuses(db, active, 2, newest_first=False))
    return status.waits_for(sim.world.now)


def test_every_kind_of_wait_describes_itself():
    subclasses = [kind for kind in vars(waits).values() if isinstance(kind, type) and issubclass(kind, waits.Wait)]
    assert [kind for kind in subclasses if kind.describe is waits.Wait.describe] == [waits.Wait]


def test_the_reason_follows_the_host_and_is_cleared_at_the_end(sim, cloud):
    server_id = sim.boot()
    host = cloud.server(server_id).host
    cloud.broker.cut.add(host)
    sim.users.ask(server_id, commands.Stop)
    assert waits_for(sim) == "a conductor"
    cloud.until(lambda: waits_for(sim) == f"{host} to answer PowerOff (sent 2 times)")
    cloud.until(lambda: waits_for(sim).startswith(f"{host}, which is down, to answer PowerOff"))
    cloud.broker.cut.remove(host)
    assert sim.at_rest(server_id).waits_for is None


def test_it_is_answered_when_no_conductor_runs(sim, cloud):
    server_id = sim.boot()
    sim.users.ask(server_id, commands.Resize, flavor=FLAVORS[1])
    cloud.until(lambda: waits_for(sim) == "its owner to confirm or revert")
    cloud.processes["conductor1"].kill("for good", back_after=10**6)
    assert waits_for(sim) == "its owner to confirm or revert"
    sim.users.ask(server_id, commands.Delete)
    assert waits_for(sim) == "a conductor"
    cloud.until(lambda: waits_for(sim) == "a conductor: none has processed it for 10 s")
