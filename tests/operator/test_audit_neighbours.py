"""Ports and volume attachments that differ from the records are found, and work in flight is not."""

import msgspec
import pytest

from tests.operator.test_audit_storms import AuditedStorm
from tests.simulator.simulation import simulation
from tests.simulator.world import Crash, World
from wharfinger.apidb.servers import commands
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.operator_calls import FindingKind
from wharfinger.conductor.audit import port_and_volume_checks
from wharfinger.conductor.audit.port_and_volume_checks import NeighbourAuditor

pytestmark = pytest.mark.simulator


def audit(database, network, volumes):
    auditor, marker, findings = NeighbourAuditor(database, network, volumes), "", []
    while marker is not None:
        page = auditor.page(marker)
        findings, marker = [*findings, *page.findings], page.after
    return findings


def test_each_difference_is_found_on_whichever_page_it_is(monkeypatch):
    monkeypatch.setattr(port_and_volume_checks, "VOLUMES_PER_PAGE", 2)
    monkeypatch.setattr(port_and_volume_checks, "ATTACHMENTS_PER_PAGE", 2)
    with simulation(hosts=1, cells=1, replicas=1) as sim:
        cloud, neutron, cinder = sim.cloud, sim.cloud.neutron, sim.cloud.cinder
        ids = [sim.boot(new_ports=1, volumes=["brought"]) for _ in range(7)]
        sim.users.ask(ids[5], commands.Delete)
        sim.await_settled(30)
        assert audit(cloud.api_database, neutron, cinder) == []

        port_of = {port.device_id: port for port in neutron.ports.values()}
        link_of = {link.server_id: (key, link.volume_id) for key, link in cinder.attachments.items()}
        del neutron.ports[port_of[ids[0]].id]
        neutron.ports[port_of[ids[1]].id] = msgspec.structs.replace(port_of[ids[1]], host="elsewhere")
        del cinder.attachments[link_of[ids[2]][0]]
        cinder.create_attachment(link_of[ids[3]][1], ids[3])
        cinder.create_attachment(cinder.add(), ids[4])
        neutron.add("x", device_id=ids[5], host="host1")
        neutron.add("x", device_id=ids[6])
        neutron.add("another project", device_id=ids[6], host="host1")
        cinder.create_attachment(cinder.add(), "a server of another compute service")

        found = sorted((ids.index(item.server_id), item.trouble) for item in audit(cloud.api_database, neutron, cinder))
        assert found == list(enumerate([FindingKind.MISSING_DEVICE] * 3 + [FindingKind.LEAKED_DEVICE] * 3))


def test_a_shared_volume_is_compared_for_each_of_its_servers():
    with simulation(hosts=1, cells=1, replicas=1) as sim:
        cloud, cinder = sim.cloud, sim.cloud.cinder
        _, second = (sim.boot(volumes=["shared"]) for _ in range(2))
        sim.await_settled(30)
        assert audit(cloud.api_database, cloud.neutron, cinder) == []
        cinder.remove_all(second)
        (found,) = audit(cloud.api_database, cloud.neutron, cinder)
        assert (found.server_id, found.trouble) == (second, FindingKind.MISSING_DEVICE)


class Slow:
    """A neighbour during whose every answer the cloud goes on."""

    def __init__(self, neighbour, pause):
        self._neighbour, self._pause = neighbour, pause

    def __getattr__(self, name):
        def call(*arguments):
            self._pause()
            answer = getattr(self._neighbour, name)(*arguments)
            self._pause()
            return answer

        return call


class Storm(AuditedStorm):
    def _delete_port(self):
        """That would be a true finding."""

    def _audit_for(self, seconds):
        def pause():
            self._run(self._dice.expovariate(10))

        end, cloud = self.world.now + seconds, self.cloud
        while self.world.now < end:
            try:
                self.alarms += audit(cloud.api_database.real, Slow(cloud.neutron, pause), Slow(cloud.cinder, pause))
                self.audits += 1
            except (Unreachable, Crash):
                continue


@pytest.mark.slow
def test_a_storm_raises_no_false_alarm_though_one_look_alone_would(monkeypatch):
    storm = Storm(World(1))
    storm.blow()
    assert (storm.alarms, storm.audits > 10) == ([], True)

    monkeypatch.setattr(NeighbourAuditor, "_confirmed", lambda self, page, found: tuple(found))
    for seed in range(1, 11):
        storm = Storm(World(seed))
        storm.blow()
        if storm.alarms:
            break
    assert storm.alarms
