"""A separate worker pool for each kind of slow order, so that a stop never queues behind a disk copy."""

import enum

from oslo_config import cfg

from wharfinger.common import actions
from wharfinger.common.protocol.messages import Order

DEFAULT_LIMIT = 32
# The limit used when an option is 0, which means unlimited as in Nova. Threads are started only when needed.
NO_LIMIT = 1000


class WorkerPool(enum.StrEnum):
    BUILD = "build"
    SNAPSHOT = "snapshot"
    LIVE_MIGRATION = "migrate"
    # Whatever else moves a disk, an image or a guest's memory.
    COPY = "copy"
    QUICK = "work"


def limits(conf: cfg.ConfigOpts) -> dict[WorkerPool, int]:
    return {
        WorkerPool.BUILD: conf.max_concurrent_builds or NO_LIMIT,
        WorkerPool.SNAPSHOT: conf.max_concurrent_snapshots or NO_LIMIT,
        WorkerPool.LIVE_MIGRATION: conf.max_concurrent_live_migrations or NO_LIMIT,
        WorkerPool.COPY: DEFAULT_LIMIT,
        WorkerPool.QUICK: DEFAULT_LIMIT,
    }


def pool_of(order: Order) -> WorkerPool:
    action = order.action
    if actions.is_kind(action, actions.Spawn, actions.Rebuild, actions.PrepareRebuild):
        return WorkerPool.BUILD
    if actions.is_kind(action, actions.Snapshot):
        return WorkerPool.SNAPSHOT
    if actions.is_kind(action, actions.SendLive):
        # A guest may be paused until one of these two is answered, so neither waits for other migrations.
        if action.get("urge") == actions.Urge.ABORT:
            return WorkerPool.QUICK
        return WorkerPool.COPY if action.get("urge") == actions.Urge.COMPLETE else WorkerPool.LIVE_MIGRATION
    if actions.is_kind(action, actions.Send, actions.Receive, actions.Listen, actions.Rescue, actions.Suspend):
        return WorkerPool.COPY
    return WorkerPool.QUICK
