"""`instance.exists` reports no time twice, and adds up to the usage report."""

import datetime
import itertools
from collections import defaultdict

from tests.simulator.world import require
from wharfinger.apidb.notifications.outbox import NOTIFICATIONS
from wharfinger.apidb.servers.usage import HOUR, Scope, load_usage

# A world begins on the hour, so a period ends a minute later.
PERIOD_ENDS_AFTER = 60
CONFIG = """
instance_usage_audit = true
instance_usage_audit_period = hour@1
[notifications]
enabled = true
notification_format = both
notify_on_state_change = vm_and_task_state
"""


def seconds(text):
    return datetime.datetime.fromisoformat(text).replace(tzinfo=datetime.UTC).timestamp()


def billed(payload):
    """The time that an unversioned event covers, as a billing system that was written for Nova computes it."""
    start = max(seconds(payload["launched_at"]), seconds(payload["audit_period_beginning"]))
    return start, min(seconds(payload[key]) for key in ("audit_period_ending", "deleted_at") if payload[key])


def check_exists_events(cloud, until=None):
    """Every period that ends by `until` must have been audited."""
    until = until or cloud.world.began + PERIOD_ENDS_AFTER
    query = NOTIFICATIONS.select.where(NOTIFICATIONS.table.c.event == "compute.instance.exists")
    spans = defaultdict(list)
    for event in cloud.read(lambda db: NOTIFICATIONS.read(db, query)):
        spans[event.payload["instance_id"]].append((*billed(event.payload), event.payload["vcpus"]))
    for server_id, reported in spans.items():
        overlaps = [pair for pair in itertools.pairwise(sorted(reported)) if pair[0][1] > pair[1][0]]
        require(not overlaps, f"Some time of {server_id} was reported twice: {overlaps}")
    if cloud.world.skews["databases"]:
        # The usage report is not exact either once the clock has been set back.
        return
    for usage in cloud.read(lambda db: load_usage(db, Scope(0, until, None), None, None)):
        expected = sum(size.vcpus * hours * HOUR for size, hours in usage.hours(0, until))
        total = sum((end - start) * vcpus for start, end, vcpus in spans[usage.id] if end <= until)
        require(abs(total - expected) < 0.001, f"{usage.id} used {expected} vCPU seconds, but {total} were reported.")
