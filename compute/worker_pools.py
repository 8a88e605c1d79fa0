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
    match actions.inspect(order.action):
        case actions.Spawn() | actions.Rebuild() | actions.PrepareRebuild():
            return WorkerPool.BUILD
        case actions.Snapshot():
            return WorkerPool.SNAPSHOT
        case actions.SendLive(urge=actions.Urge.NONE):
            return WorkerPool.LIVE_MIGRATION
        # The guest may be paused until an abort or a completion is answered, so neither waits for other migrations.
        case actions.SendLive(urge=actions.Urge.COMPLETE):
            return WorkerPool.COPY
        case actions.Send() | actions.Receive() | actions.Listen() | actions.Rescue() | actions.Suspend():
            return WorkerPool.COPY
        case _:
            return WorkerPool.QUICK
