"""One run: work under faults, then calm, then the checks."""

import contextlib
import math
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from harness import Cloud, until
from harness.cloud import NO_QUOTAS
from tests.distributed.chaos import checks, machines
from tests.distributed.chaos.faults import ControlPlaneFaults, PowerCuts
from tests.distributed.chaos.history import NO_ANSWER, History
from tests.distributed.chaos.workload import FLAVORS, Workload
from tests.distributed.clusters import ClusteredCloud

LAYOUT = ("--distributed", "--replicas", 2, "--cells", 2, "--hosts", 4)
QUORUM_QUEUES = "[oslo_messaging_rabbit]\nrabbit_quorum_queue = true\nrabbit_transient_quorum_queue = true\n"
CLIENTS = 3
SETTLE_SECONDS = 60
# A run that did less than this, in each of its minutes, shows nothing.
FEWEST_OPERATIONS = 30
FEWEST_MOVES = 5
ARRIVED = ("finished", "confirmed", "reverted", "completed", "done")
# A host whose daemon is killed again and again on a busy machine must not count as down: that is no mere crash.
CONFIG = f"{NO_QUOTAS}server_group_members = -1\n[DEFAULT]\nservice_down_time = 30\n"


def run(folder, seed, seconds, config="", clusters=False, settle_limit=math.inf, incidents=PowerCuts):
    """Raises AssertionError if the promise is broken. The cloud's files and a list of events stay in `folder`."""
    print(f"Seed {seed}, {seconds} s of faults, logs in {folder}", flush=True)
    history, config = History(), f"{CONFIG}{incidents.CONFIG}{config}"
    try:
        with (
            machines.own_clocks(folder / "machines"),
            (ClusteredCloud if clusters else Cloud)(folder / "cloud", *LAYOUT, config=config) as cloud,
        ):
            _inject_faults(cloud, history, seed, seconds, incidents)
            print(f"Faults: {_tally(history.faults)}", flush=True)
            if clusters:
                print(f"Commits on each Galera node: {_tally(history.commits)}", flush=True)
                assert all(history.commits.values()), "A node had no writer."
            _check_outcome(cloud, history, _settle(cloud, history, settle_limit), seconds)
            _clear_away(cloud, history)
    except BaseException as failure:
        failure.add_note(
            f"The seed was {seed}. The logs are in {folder}/cloud/logs, and what was done in event_log.txt."
        )
        raise
    finally:
        (folder / "event_log.txt").write_text("".join(f"{line}\n" for line in history.event_log))


def _inject_faults(cloud, history, seed, seconds, incidents):
    def rng(name):
        return random.Random(f"{seed} {name}")

    def watch(ended):
        while not ended.wait(0.2):
            checks.one_guest_runs_at_most(cloud)

    def watch_hosts(ended):
        while not ended.wait(1):
            checks.no_working_host_is_down(cloud, history)

    for flavor in FLAVORS:
        cloud.admin.compute.post("/flavors", {"flavor": flavor}, expect=200)
    injector = ControlPlaneFaults(cloud, history, rng("faults"))
    cuts = incidents(cloud, history, rng("cuts"))
    jobs = [
        watch,
        watch_hosts,
        cuts.run,
        *(Workload(cloud, history, rng(number), cuts.METADATA).run for number in range(CLIENTS)),
    ]
    ended = threading.Event()
    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(job, ended) for job in jobs]
        try:
            injector.run(seconds)
        finally:
            ended.set()
    for job in running:
        job.result()
    injector.await_backends()


def _settle(cloud, history, limit):
    def at_rest():
        with contextlib.suppress(*NO_ANSWER):
            return [checks.at_rest(cloud, history)]

    # Waiting on past the limit tells what is slow from what is stuck.
    (servers,) = until(at_rest, 3 * SETTLE_SECONDS, interval=0.5)
    took = time.monotonic() - history.last_fault_at
    print(f"Settled {took:.1f} s after the last fault, with {len(servers)} servers.", flush=True)
    assert took <= limit, f"Settling took {took:.0f} s."
    return servers


def _check_outcome(cloud, history, servers, seconds):
    actions = checks.histories(cloud, history.created | history.deletes.keys() | servers.keys())
    everything = [action for listed in actions.values() for action in listed]
    done = Counter(action["action"] for action in everything if not action["message"])
    print(f"Operations that succeeded: {_tally(done)}")
    print(f"Those that did not: {_tally(checks.causes_of_failures(cloud, everything))}")
    moves = Counter(move["status"] for move in checks.migrations(cloud))
    print(f"Moves: {_tally(moves)}")
    checks.no_server_is_lost(history, servers)
    checks.no_crash_caused_an_error(history)
    checks.no_daemon_met_an_unexpected_error(cloud)
    checks.groups_hold(cloud, servers, actions)
    found = checks.data_survives(cloud, history, servers, actions)
    print(f"Writes found on the servers' disks: {found}", flush=True)
    minutes = max(seconds / 60, 1)
    assert done.total() >= FEWEST_OPERATIONS * minutes, "Too few operations succeeded."
    assert sum(moves[status] for status in ARRIVED) >= FEWEST_MOVES * minutes, "Too few moves succeeded."
    assert found, "No write to a disk was checked."


def _clear_away(cloud, history):
    """Every host still obeys, and nothing is left that the APIs do not show."""
    cloud.admin.delete(*checks.all_servers(cloud))
    cloud.assert_consistent()
    until(lambda: checks.at_rest(cloud, history) == {})


def _tally(counts):
    return f"{counts.total()} ({', '.join(f'{count} {name}' for name, count in counts.most_common())})"
