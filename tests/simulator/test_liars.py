"""A host that lies affects no server that has no claim on it."""

import dataclasses

import pytest
from msgspec.structs import replace

from tests.simulator.liar import simulate_liar
from tests.simulator.world import Violation
from wharfinger.apidb.hosts import inconsistencies, node_takeover
from wharfinger.common.protocol import host_limits
from wharfinger.conductor.engine import claims

pytestmark = pytest.mark.simulator

SEEDS = [1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 21))]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_lying_host_affects_no_bystander(seed):
    counts = simulate_liar(seed).counts
    assert min(counts["lies"], counts["false replies"], counts["operations on bystanders"]) >= 5


def believe_any_unknown_guest(patch):
    patch.setattr(inconsistencies, "_lock_claimants", lambda connection, host_id, server_ids: set(server_ids))


def believe_any_report(patch):
    def apply_report(state, event):
        if claim := state.claim(event.report.claim_id):
            event = dataclasses.replace(event, report=replace(event.report, host_id=claim.host_id))
        original(state, event)

    original = claims.apply_report
    patch.setattr(claims, "apply_report", apply_report)


def treat_every_host_as_a_peer(patch):
    patch.setattr(node_takeover, "nodes_of_peers", lambda connection, host_id, node_ids: set(node_ids))


def accept_any_node(patch):
    patch.setattr(host_limits, "_excess", lambda node: None)


@pytest.mark.parametrize(
    ("bug", "complaint"),
    [
        (believe_any_unknown_guest, "quarantined a server"),
        pytest.param(believe_any_report, "has changed|quarantined a server", marks=pytest.mark.slow),
        pytest.param(treat_every_host_as_a_peer, "was sent ForgetClaims", marks=pytest.mark.slow),
        pytest.param(accept_any_node, "OverflowError|too long", marks=pytest.mark.slow),
    ],
)
def test_the_checks_detect_a_deliberate_bug(monkeypatch, bug, complaint):
    bug(monkeypatch)
    with pytest.raises(Violation, match=complaint):
        list(map(simulate_liar, range(1, 6)))
