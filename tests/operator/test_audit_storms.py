"""Audits in the simulator's storms, with time passing between any two of their looks."""

import random

import pytest

from tests.simulator.checks.invariants import UNKNOWN_GUEST
from tests.simulator.cloud import DOWN_TIME
from tests.simulator.storm import Storm
from tests.simulator.world import World
from wharfinger.common.bus.interface import host_topic
from wharfinger.common.protocol.operator_calls import FindingKind, Guests, ListGuests
from wharfinger.conductor.audit import guest_checks
from wharfinger.conductor.audit.auditor import Auditor

pytestmark = [pytest.mark.long, pytest.mark.simulator]

# A storm really causes these.
FAIR = (FindingKind.SILENT_HOST, FindingKind.AWAITING_RELEASE)


class AuditedStorm(Storm):
    def _storm(self):
        self.audits, self.alarms, self._dice = 0, [], random.Random(1)
        self._run, self.world.run = self.world.run, self._audit_for
        try:
            super()._storm()
        finally:
            del self.world.run

    def _afterwards(self):
        pass

    def _audit_for(self, seconds):
        end = self.world.now + seconds
        auditor = Auditor(self.cloud.api_database.real, self._ask, lambda: self.world.now, DOWN_TIME)
        while self.world.now < end:
            page = auditor.page(0)
            findings = [*page.findings, *auditor.page(page.after).findings]
            self.alarms += [found for found in findings if not self._is_true(found)]
            self.audits += 1

    def _is_true(self, found):
        wiped = found.trouble is FindingKind.MISSING_GUEST and found.resource_id in self.cloud.wiped_claims
        return wiped or found.trouble in FAIR or found.server_id == UNKNOWN_GUEST

    def _ask(self, hosts):
        answers = {}
        for host in hosts:
            self._run(self._dice.expovariate(8))
            listener = self.cloud.broker.pick(host.cell, host_topic(host.id))
            reply = listener and listener[2](ListGuests())
            answers[host.id] = reply.guests if isinstance(reply, Guests) else "It did not answer."
        self._run(self._dice.expovariate(4))
        return answers


def audited(seed):
    storm = AuditedStorm(World(seed))
    storm.blow()
    assert storm.audits > 30
    return storm.alarms


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 5))])
def test_a_storm_raises_no_false_alarm(seed):
    assert audited(seed) == []


@pytest.mark.slow
def test_one_round_alone_would_raise_false_alarms(monkeypatch):
    suspects, first_round = guest_checks.differences, []

    def without_a_second_look(sheet, seen):
        if first_round:
            return first_round.pop()
        found = suspects(sheet, seen)
        first_round.extend([found] if found else [])
        return found

    monkeypatch.setattr(guest_checks, "differences", without_a_second_look)
    assert {found.trouble for found in audited(1)} >= {FindingKind.UNCOVERED_GUEST, FindingKind.MISSING_GUEST}
