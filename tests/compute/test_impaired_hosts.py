"""Hosts that are alive but cannot work."""

from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.compute import driver_calls


def test_a_host_that_starts_without_its_hypervisor_stays_up_and_keeps_its_node(sim, cloud):
    server_id, host = sim.boot(), cloud.hosts[0]
    host.switch("fail/hypervisor", True)
    cloud.processes["host1"].kill("by a signal", 1)
    cloud.until(lambda: cloud.sites()["host1"].problem)
    assert sim.users.ask(server_id, commands.Stop)
    for _ in range(60):
        cloud.world.run(1)
        assert cloud.reach("host1") is Reach.UP
        assert cloud.sites()["host1"].present
    host.switch("fail/hypervisor", False)
    assert sim.at_rest(server_id, 5).vm_state is VmState.STOPPED
    sim.await_settled(10)


def test_a_host_whose_hypervisor_hangs_from_the_start_is_not_taken_for_dead(sim, cloud, monkeypatch):
    sim.boot()
    monkeypatch.setattr(driver_calls, "observe", lambda *_: None)
    cloud.processes["host1"].kill("by a signal", 1)
    cloud.world.run(60)
    assert (cloud.reach("host1"), cloud.sites()["host1"].problem) == (Reach.UP, "The hypervisor does not answer.")


def test_a_host_whose_hypervisor_hangs_later_takes_no_server_until_it_answers(sim, cloud, monkeypatch):
    observe, asked = driver_calls.observe, []
    sim.boot()
    monkeypatch.setattr(driver_calls, "observe", lambda *question: asked.append((cloud.world.running, question)))
    cloud.world.run(70)
    assert (cloud.reach("host1"), cloud.sites()["host1"].problem) == (Reach.UP, "The hypervisor does not answer.")
    monkeypatch.undo()
    for life, question in asked:
        life.post([observe(*question)])
    cloud.until(lambda: not cloud.sites()["host1"].problem, 5)
    sim.boot(host="host1")
