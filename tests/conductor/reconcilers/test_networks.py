"""Routed networks, trunks, DNS names and renamed networks."""

from unittest import mock

import pytest

from tests.conductor.reconcilers.test_devices import do, guest
from tests.simulator.neighbours import ROUTED
from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.tables import ATTACHMENTS
from wharfinger.apidb.servers import commands
from wharfinger.clients.neighbour import Refused
from wharfinger.common.errors import Unreachable


@pytest.fixture
def layout():
    return {"hosts": 4, "cells": 1, "shelved_offload_time": 0}


@pytest.fixture
def routed(sim):
    sim.users.network_id = ROUTED


def hosts_tried(operation):
    return [entry.step for entry in operation.history].count("release_failed_host") + 1


def test_a_build_goes_straight_to_a_host_that_has_a_segment(sim, cloud, routed):
    cloud.add_segment("host2")
    cloud.add_segment("host4")
    server_ids = [sim.boot(host=None, new_ports=1, bring_port=brought) for brought in (False, True) * 2]
    assert {cloud.server(server_id).host for server_id in server_ids} == {"host2", "host4"}
    assert {hosts_tried(operation) for operation in cloud.operations()} == {1}
    sim.await_settled(30)


def test_every_move_stays_on_the_ports_segment(sim, cloud, routed):
    cloud.add_segment("host1", "host4")
    cloud.add_segment("host2", "host3")
    server_id = sim.boot(new_ports=1)
    assert do(sim, server_id, commands.LiveMigrate).result is Result.DONE
    assert cloud.server(server_id).host == "host4"
    do(sim, server_id, commands.Migrate, confirms=True)
    cloud.until(lambda: cloud.server(server_id).vm_state is VmState.ACTIVE)
    assert sim.at_rest(server_id).host == "host1"
    do(sim, server_id, commands.Shelve)
    refused = do(sim, server_id, commands.Unshelve, host="host2")
    assert "not connected to a port's network segment" in refused.fault.message
    assert do(sim, server_id, commands.Unshelve).result is Result.DONE
    assert {hosts_tried(operation) for operation in cloud.operations()} == {1}
    sim.await_settled(30)


def test_without_the_segment_in_placement_neutrons_refusal_tries_another_host(sim, cloud, routed):
    cloud.add_segment("host2", "host3", in_placement=False)
    for name in ("host2", "host3"):
        sim.boot(host=name)
    assert cloud.server(sim.boot(host=None, new_ports=1)).host in ("host2", "host3")
    assert hosts_tried(cloud.operations()[-1]) == 3

    fault = sim.at_rest(sim.users.create(host="host1", new_ports=1)).fault
    assert "does not reach the port's segment" in fault.message
    assert ("host1" in fault.message, "host1" in fault.details) == (False, True)
    sim.await_settled(30)


def test_a_port_that_has_become_a_trunks_parent_is_left_to_its_user(sim, cloud):
    server_id = sim.boot(new_ports=2)
    parent_id = cloud.server(server_id).vifs[0].port_id
    cloud.neutron.trunk_parents.add(parent_id)
    assert do(sim, server_id, commands.Delete).result is Result.DONE
    sim.await_settled(30)
    assert [(port.id, port.host, port.device_id) for port in cloud.neutron.ports.values()] == [(parent_id, "", "")]


def test_a_port_that_a_list_omits_is_neither_taken_from_its_guest_nor_left_behind(sim, cloud):
    server_id = sim.boot(new_ports=1)
    (port_id,) = cloud.neutron.ports
    cloud.neutron.ports_of = lambda device_id: []
    sim.users.with_devices(server_id, None, lambda attached: attached.refresh_ports())
    sim.world.run(10)
    assert guest(cloud, server_id)["ports"] == [port_id]
    do(sim, server_id, commands.Delete)
    assert not cloud.neutron.ports


def test_a_build_reads_its_ports_details_only_when_it_is_made_and_when_it_is_active(sim, cloud):
    neutron = cloud.neutron
    neutron.describe, neutron.is_plugged = mock.Mock(wraps=neutron.describe), lambda port: False
    server_id = sim.users.create(new_ports=1)
    sim.world.run(12)
    (port_id,) = neutron.ports
    neutron.network_names[port_id], neutron.is_plugged = "changed meanwhile", None
    assert sim.at_rest(server_id).vifs[0].network_name == "changed meanwhile"
    neutron.send_plugged(neutron.ports[port_id])
    sim.world.run(2)
    assert neutron.describe.call_count == 2


def test_a_neutron_that_drops_dns_names_is_not_given_them_again(sim, cloud):
    cloud.neutron.keeps_dns_names = False
    server_id = sim.boot(new_ports=1, bring_port=True)
    before = dict(cloud.neutron.ports)
    sim.users.with_devices(server_id, None, lambda attached: attached.refresh_ports())
    sim.world.run(5)
    assert cloud.neutron.ports == before


def test_a_late_call_does_not_name_a_port_that_has_been_handed_back(sim, cloud):
    def first_name_is_late(port_id, fields, **options):
        if list(fields) == ["dns_name"] and not late:
            late.append(lambda: update(port_id, fields, **options))
            raise Unreachable("Neutron timed out.")
        return update(port_id, fields, **options)

    late, update, cloud.neutron.update_port = [], cloud.neutron.update_port, first_name_is_late
    sim.users.ask(sim.boot(bring_port=True), commands.Delete)
    sim.await_settled(60)
    with pytest.raises(Refused):
        late[0]()
    assert [port.dns_name for port in cloud.neutron.ports.values()] == [""]


def test_a_renamed_network_is_shown_within_seconds_and_no_other_server_is_written(sim, cloud):
    server_id, other_id = sim.boot(new_ports=1), sim.boot()
    sim.await_settled(30)
    other = cloud.server(other_id)
    cloud.neutron.rename_network()
    sim.world.run(15)
    renamed = cloud.server(server_id)
    assert [vif.network_name for vif in renamed.vifs] == list(cloud.neutron.network_names.values())
    sim.world.run(30)
    assert (cloud.server(server_id), cloud.server(other_id)) == (renamed, other)


def test_a_port_that_changes_while_it_is_being_unbound_is_free_when_its_server_is_gone(sim, cloud):
    def read_and_then_change(port_id):
        del neutron.port
        port = neutron.port(port_id)
        neutron.update_port(port_id, {})
        return port

    server_id, neutron = sim.boot(bring_port=True), cloud.neutron
    sim.await_settled(30)
    neutron.port = read_and_then_change
    do(sim, server_id, commands.Delete)
    assert [port.device_id for port in neutron.ports.values()] == [""]
    assert cloud.read(lambda db: ATTACHMENTS.having(db, "server_id", [server_id])) == []


def test_a_port_that_the_api_made_without_hearing_of_it_is_not_made_again(sim, cloud):
    def lose_the_answer(fields):
        del cloud.neutron.create_port
        made.append(cloud.neutron.create_port(fields).id)
        raise Unreachable("Neutron timed out.")

    made, sim.users.publishes_names, cloud.neutron.create_port = [], True, lose_the_answer
    server_id = sim.boot(new_ports=1)
    assert [vif.port_id for vif in cloud.server(server_id).vifs] == list(cloud.neutron.ports) == made
    sim.await_settled(120)


def test_a_name_that_arrives_after_the_port_was_handed_back_is_refused(sim, cloud, monkeypatch):
    update_port, delayed = cloud.neutron.update_port, []

    def delay_first_name(port_id, fields, **options):
        if fields.keys() == {"dns_name"} and not delayed:
            delayed.append(lambda: update_port(port_id, fields, **options))
            raise Unreachable("Neutron timed out.")
        return update_port(port_id, fields, **options)

    monkeypatch.setattr(cloud.neutron, "update_port", delay_first_name)
    sim.users.ask(sim.boot(bring_port=True), commands.Delete)
    sim.await_settled(60)
    with pytest.raises(Refused, match="has changed"):
        delayed[0]()
