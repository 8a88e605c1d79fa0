"""Replicas that are frozen, between two steps or in the middle of one, and later thawed."""

from tests.simulator.world import Crash
from wharfinger.common.errors import Unreachable

POINTS = (
    "before a commit",
    "after a commit",
    "before a cast",
    "during a call",
    "before a call to a neighbour",
    "after a call to a neighbour",
)
# Longer than a lease and the check that follows it.
LONGEST = 60


def between_steps(process, seconds):
    if (life := process.life) and life.backlog is None:
        _freeze(life, seconds, "between two steps")
        life.world.after(seconds, lambda: _thaw(life))


def at_next(world, point, names, seconds):
    """Freeze the first of these processes to reach the point."""

    def strike(reached):
        life = world.running
        if reached != point or life is None or life.process.name not in names or life.backlog is not None:
            return
        call_off(world)
        if point == "before a commit":
            # The database ends its transaction.
            between_steps(life.process, seconds)
            raise Unreachable("A transaction was cut off.")
        _freeze(life, seconds, point)
        world.running = None
        world.run(seconds)
        world.running = life
        _thaw(life)
        if not life.alive:
            raise Crash("while it was frozen")

    world.hang_point = strike


def call_off(world):
    world.hang_point = lambda point: None


def _freeze(life, seconds, where):
    life.world.log(f"{life.process.name} hangs {where} for {seconds:.1f} s")
    life.world.counts["hangs"] += 1
    life.backlog = []


def _thaw(life):
    life.world.log(f"{life.process.name} thaws")
    backlog, life.backlog, life.has_prefetched = life.backlog, None, False
    for action in backlog:
        life.later(0, action)
