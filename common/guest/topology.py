"""How a guest's vCPUs are arranged in sockets, cores and threads."""

import math
from collections.abc import Mapping, Sequence

from wharfinger.common.model import Value


class Topology(Value, frozen=True):
    sockets: int
    cores: int
    threads: int

    def fits(self, vcpus: int) -> bool:
        return min(self.sockets, self.cores, self.threads) > 0 and self.sockets * self.cores * self.threads == vcpus


def choose(vcpus: int, limits: Mapping[str, int], preferences: Sequence[Mapping[str, int]]) -> Topology | None:
    """The topology within the limits that has the most of the preferred counts. Earlier preferences come first.

    Among equals, it has the most sockets, and then the most cores. The mappings' keys are fields of `Topology`.
    """
    if not (limits or any(preferences)):
        return Topology(vcpus, 1, 1)
    small = [count for count in range(1, math.isqrt(vcpus) + 1) if vcpus % count == 0]
    divisors = {*small, *(vcpus // count for count in small)}
    possible = (
        Topology(sockets, cores, vcpus // (sockets * cores))
        for sockets in divisors
        for cores in divisors
        if vcpus % (sockets * cores) == 0
    )

    def rank(shape: Topology) -> tuple[int, ...]:
        matches = (sum(getattr(shape, level) == count for level, count in each.items()) for each in preferences)
        return *matches, shape.sockets, shape.cores

    allowed = (shape for shape in possible if all(getattr(shape, level) <= most for level, most in limits.items()))
    return max(allowed, key=rank, default=None)
