import os
import subprocess
import sys
import warnings
from pathlib import Path

import msgspec
import pytest

from tests.simulator import cloud as simulated_cloud
from tests.simulator.storm import Storm, simulate
from tests.simulator.world import Violation
from wharfinger.apidb.hosts import inconsistencies, sites
from wharfinger.apidb.records.attachment import Pending
from wharfinger.clients import neighbour
from wharfinger.common import sizes
from wharfinger.common.actions import Destroy
from wharfinger.common.bus.subscription import Subscription
from wharfinger.common.db.clock import Clock
from wharfinger.common.db.encryption import Keys
from wharfinger.compute.journal import Entry, Journal
from wharfinger.compute.order_queue import OrderQueue
from wharfinger.compute.worker_pools import pool_of
from wharfinger.conductor.engine import admission, attachments, claims, crash_restarts, timers, waits
from wharfinger.conductor.reconcilers.images import ImageReconciler
from wharfinger.conductor.reconcilers.volumes import VolumeReconciler
from wharfinger.drivers.fake.live_migration import LiveMigration
from wharfinger.drivers.known_storage import KnownStorage
from wharfinger.placement.model import Provider

pytestmark = pytest.mark.simulator

SEEDS = [
    1,
    *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 11)),
    *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(11, 26)),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_invariants_hold(seed):
    assert simulate(seed).counts["operations"] > 20


@pytest.mark.process
def test_a_seed_replays_step_for_step():
    def replay(hash_seed):
        command = [sys.executable, "-m", "tests.simulator", "--trace", "7"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        root = Path(__file__).parents[2]
        return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, check=True).stdout

    first = replay("1")
    assert "casts Spawn" in first
    assert first == replay("2")


def only(patch, fault):
    """For a mistake that needs one kind of fault among dozens, and so would show only after many storms."""
    patch.setattr(Storm, "choose", lambda storm, faults: [each for each in faults if each.__name__ == fault] or faults)


def release_on_timeout(patch):
    send_orders = claims.send_orders

    def impatient(state):
        state.claims[:] = [claim for claim in state.claims if not (claim.releasing and claim.order.sends > 1)]
        send_orders(state)

    patch.setattr(claims, "send_orders", impatient)


def keep_the_claim_of_a_failed_spawn(patch):
    release = claims.release
    patch.setattr(claims, "release", lambda state, *all: release(state, *(one for one in all if not one.report.error)))


def check_the_group_only_in_the_scheduler(patch):
    patch.setattr(admission, "_group_allows", lambda *_: True)


def ignore_epochs(patch):
    def accept(locked, orders):
        if not locked._journal.try_record([Entry(claim_id=order.claim_id, epoch=order.epoch) for order in orders]):
            return []
        locked._waiting.update((order.claim_id, (order, pool_of(order))) for order in orders)
        return []

    patch.setattr(OrderQueue, "accept", accept)


def start_a_guest_before_its_rival_has_stopped(patch):
    patch.setattr(claims, "other_running_guests", lambda state, claim: [])


def resume_an_arriving_guest_without_proof(patch):
    copy = LiveMigration._copy

    def hasty(migration, **how):
        copy(migration, **how)
        migration._notify_destination()

    patch.setattr(LiveMigration, "_copy", hasty)


def drop_a_result_that_cannot_be_written(patch):
    write = OrderQueue._write

    def forgetful(locked, results):
        reports = write(locked, results)
        locked._unwritten.clear()
        return reports

    patch.setattr(OrderQueue, "_write", forgetful)


def remove_disks_that_another_guest_shares(patch):
    patch.setattr(claims, "_order_destroy", lambda state, claim: claims.order(state, claim, Destroy(True)))


def forget_guests_that_are_gone(patch):
    patch.setattr(Journal, "get", lambda journal, claim_id: journal.live.get(claim_id))


def send_each_order_once(patch):
    patch.setattr(claims, "RESEND_SECONDS", [10**6])


def trust_the_scheduler_about_capacity(patch):
    patch.setattr(Provider, "fits", lambda *_: True)


def trust_the_scheduler_about_disabled_hosts(patch):
    is_open = admission._is_eligible

    def trusting(state, site, request):
        return is_open(state, msgspec.structs.replace(site, disabled=False), request)

    patch.setattr(admission, "_is_eligible", trusting)


def believe_any_host_about_any_server(patch):
    patch.setattr(inconsistencies, "_lock_claimants", lambda connection, host_id, server_ids: set(server_ids))


def start_on_remembered_connections(patch):
    only(patch, "_delete_attachments")
    patch.setattr(claims, "connects_volumes", lambda claim: False)


def build_as_many_of_a_request_as_fit(patch):
    patch.setattr(waits.AwaitReservation, "check", lambda wait, state: waits.Next(wait.then))


def publish_an_image_before_its_snapshots_are_made(patch):
    only(patch, "_spoil_snapshots")
    patch.setattr(ImageReconciler, "_require_snapshots", lambda task, found: None)


def rely_on_neutrons_events(patch):
    only(patch, "_lose_an_event")
    patch.setattr(attachments, "apply_port_change", lambda state, change: None)


def believe_a_proxys_404(patch):
    patch.setattr(neighbour, "_service_error", lambda *_: object())


def delete_a_second_attachment_of_a_host_at_once(patch):
    only(patch, "_repeat_export")
    patch.setattr(VolumeReconciler, "_deletable", lambda task: dict(task._pending_deletes))


def take_a_slow_export_for_a_reservation(patch):
    only(patch, "_slow_array")
    patch.setattr(
        simulated_cloud, "CONFIG", simulated_cloud.CONFIG.replace("export_timeout = 20", "export_timeout = 1")
    )


def serve_from_a_bare_mount_point(patch):
    only(patch, "_unmount")
    patch.setattr(KnownStorage, "_read_known_id", lambda _: None)


def take_no_answer_for_no_port(patch):
    patch.setattr(attachments, "_end_lease", lambda state, item, outcome_unknown: setattr(item, "progress", Pending()))


def store_secrets_in_the_clear(patch):
    patch.setattr(Keys, "encrypt", lambda keys, text: text)


def go_by_the_machines_clock(patch):
    patch.setattr(Clock, "now", lambda clock: clock._wall())


def ignore_a_clock_that_is_set_back(patch):
    patch.setattr(timers, "set_back_by", lambda state: 0)


def take_a_silent_cell_for_dead_hosts(patch):
    reach = sites.reach
    patch.setattr(sites, "reach", lambda up, **facts: reach(up=up and not facts["cell_silent"], **facts))


def overlook_a_crash(patch):
    patch.setattr(crash_restarts, "note_crash", lambda state, claim: None)


def bind_queues_only_once(patch):
    patch.setattr(Subscription, "check", lambda subscription: None)


def bound_batches_only_in_items(patch):
    patch.setattr(sizes, "BATCH_BYTES", 10**12)
    only(patch, "boot_large_servers")


@pytest.mark.long
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("mistake", "complaint", "first_seed"),
    [
        (store_secrets_in_the_clear, "stored in the clear", 1),
        (go_by_the_machines_clock, "not heard|pending|user's error|due|differ", 4),
        (ignore_a_clock_that_is_set_back, "pending|due|differ", 19),
        (take_a_silent_cell_for_dead_hosts, "taken for the death|user's error", 10),
        (bind_queues_only_once, "not heard|pending|due|shown as up|taken for the death", 4),
        (bound_batches_only_in_items, "is too large", 53),
        (overlook_a_crash, "never restarted", 29),
        (release_on_timeout, "No claim covers", 1),
        (keep_the_claim_of_a_failed_spawn, "guests differ", 24),
        (check_the_group_only_in_the_scheduler, "breaks a group", 80),
        (ignore_epochs, "carried out|No claim covers|Two guests|should show|lost what it wrote", 3),
        (start_a_guest_before_its_rival_has_stopped, "Two guests", 24),
        (resume_an_arriving_guest_without_proof, "Two guests", 7),
        (drop_a_result_that_cannot_be_written, "carried out .* twice", 5),
        (remove_disks_that_another_guest_shares, "lost what it wrote", 3),
        (forget_guests_that_are_gone, "No claim covers|carried out .* twice", 12),
        (send_each_order_once, "pending|differ|due", 3),
        (trust_the_scheduler_about_capacity, "overfull", 4),
        (trust_the_scheduler_about_disabled_hosts, "took a claim while it was closed", 21),
        (believe_any_host_about_any_server, "stalled another's server", 3),
        (start_on_remembered_connections, "its host has lost", 7),
        (build_as_many_of_a_request_as_fit, "Only some servers of a request", 4),
        (publish_an_image_before_its_snapshots_are_made, "cannot be restored|not quiesced", 4),
        (rely_on_neutrons_events, "as it no longer is", 2),
        (believe_a_proxys_404, "wrong host|other devices|leaked|not in its records|images differ|user's error", 9),
        (delete_a_second_attachment_of_a_host_at_once, "its host has lost", 1),
        (take_a_slow_export_for_a_reservation, "has no attachment of it|its host has lost", 3),
        (serve_from_a_bare_mount_point, "lost what it wrote|[Dd]isks", 1),
        (take_no_answer_for_no_port, "leaked|not in its records|its host has lost", 14),
    ],
)
def test_a_planted_mistake_is_caught(monkeypatch, mistake, complaint, first_seed):
    """`first_seed` has caught it before. A change to the product shifts the random draws, so later ones follow."""
    mistake(monkeypatch)
    replay = "Replay it with: python -m tests.simulator --trace"
    with pytest.raises(Violation, match=f"({complaint})(.|\n)*{replay}") as caught:
        list(map(simulate, range(first_seed, first_seed + 100)))
    if (seed := int(str(caught.value).split()[-1])) != first_seed:
        warnings.warn(f"To save time, set the first seed of {mistake.__name__} to {seed}.", stacklevel=1)
