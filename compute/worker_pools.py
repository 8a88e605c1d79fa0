"""Each kind of long work has threads and a limit of its own, so that a stop never queues behind a copy."""

import enum

from oslo_config import cfg

from wharfinger.common import actions
from wharfinger.common.protocol.messages import Order

OTHERS_AT_ONCE = 32
# What 0 stands for, as in Nova. Threads are started only when needed.
NO_LIMIT = 1000


class Lane(enum.StrEnum):
    BUILD = "build"
    SNAPSHOT = "snapshot"
    LIVE_MIGRATION = "migrate"
    # Whatever else moves a disk, an image or a guest's memory.
    COPY = "copy"
    QUICK = "work"


def limits(conf: cfg.ConfigOpts) -> dict[Lane, int]:
    return {
        Lane.BUILD: conf.max_concurrent_builds or NO_LIMIT,
        Lane.SNAPSHOT: conf.max_concurrent_snapshots or NO_LIMIT,
        Lane.LIVE_MIGRATION: conf.max_concurrent_live_migrations or NO_LIMIT,
        Lane.COPY: OTHERS_AT_ONCE,
        Lane.QUICK: OTHERS_AT_ONCE,
    }


def lane_of(order: Order) -> Lane:
    action = order.action
    if actions.is_kind(action, actions.Spawn, actions.Rebuild, actions.PrepareRebuild):
        return Lane.BUILD
    if actions.is_kind(action, actions.Snapshot):
        return Lane.SNAPSHOT
    if actions.is_kind(action, actions.SendLive):
        # A guest may be paused until one of these two is answered, so neither waits for other migrations.
        if action.get("urge") == actions.Urge.ABORT:
            return Lane.QUICK
        return Lane.COPY if action.get("urge") == actions.Urge.COMPLETE else Lane.LIVE_MIGRATION
    if actions.is_kind(action, actions.Send, actions.Receive, actions.Listen, actions.Rescue, actions.Suspend):
        return Lane.COPY
    return Lane.QUICK
