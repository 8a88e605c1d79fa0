"""A host that lies affects no server that has no claim on it."""

import dataclasses

import pytest
from msgspec.structs import replace

from tests.simulator.checks import bystanders
from tests.simulator.liar import simulate_liar
from tests.simulator.world import Violation
from wharfinger.apidb.hosts import inconsistencies, node_takeover
from wharfinger.apidb.records.difference import Subject
from wharfinger.common.protocol import host_limits
from wharfinger.conductor.cells import description_check
from wharfinger.conductor.cells.report_filter import ReportFilter
from wharfinger.conductor.engine import claims
from wharfinger.conductor.rpc import guest_calls

pytestmark = pytest.mark.simulator

SLOW = pytest.mark.slow
STOLEN = {
    Subject.ADDRESS: "address",
    Subject.NAME: "node name",
    Subject.STORAGE: "storage",
    Subject.CONNECTOR: "initiator",
}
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
    lock_whatever_a_report_names(patch)
    # Otherwise the lock would be noticed first.
    patch.setattr(bystanders, "REVISIONS", "SELECT id, 0 FROM servers")
    patch.setattr(claims, "apply_report", apply_report)


def lock_whatever_a_report_names(patch):
    patch.setattr(ReportFilter, "apply", lambda self, events: list(events))


def believe_a_change_of(subject):
    def bug(patch):
        def accepts(self, about, *values, **options):
            return about is subject or original(self, about, *values, **options)

        original = description_check._Check._accepts
        patch.setattr(description_check._Check, "_accepts", accepts)

    return pytest.param(bug, f"not its own: .*{STOLEN[subject]}", id=f"believe_a_change_of_{subject.name}", marks=SLOW)


def overlook_in_a_new_node(words, complaint):
    def bug(patch):
        def objections(*arguments):
            return (reason for reason in original(*arguments) if words not in reason)

        original = description_check._Check._objections
        patch.setattr(description_check._Check, "_objections", objections)

    return pytest.param(bug, complaint, id=f"overlook {words}", marks=SLOW)


def believe_a_console_address(patch):
    patch.setattr(guest_calls, "_at_address", lambda reply, address: reply)


def store_every_unknown_guest(patch):
    def limited(description):
        return replace(original(description), unknown_guests=tuple(name[:36] for name in description.unknown_guests))

    original = host_limits._limited_description
    patch.setattr(host_limits, "_limited_description", limited)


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
        pytest.param(lock_whatever_a_report_names, "was locked", marks=SLOW),
        pytest.param(believe_a_console_address, "sent the console proxy", marks=SLOW),
        pytest.param(store_every_unknown_guest, "invented guests", marks=SLOW),
        *map(believe_a_change_of, STOLEN),
        overlook_in_a_new_node("named after", "not its own: .*node name"),
        overlook_in_a_new_node("UUID of awaited", "not its own: .*node ID"),
        overlook_in_a_new_node("existing resource provider", "not its own: .*node ID"),
        overlook_in_a_new_node("the initiator of", "not its own: .*initiator"),
        overlook_in_a_new_node("the address of", "not its own: .*address"),
        overlook_in_a_new_node("the storage of", "not its own: .*storage"),
        overlook_in_a_new_node("a further node", "changed its record"),
        pytest.param(accept_any_node, "OverflowError|too long", marks=pytest.mark.slow),
    ],
)
def test_the_checks_detect_a_deliberate_bug(monkeypatch, bug, complaint):
    bug(monkeypatch)
    with pytest.raises(Violation, match=complaint):
        list(map(simulate_liar, range(1, 6)))
