"""Server group policies. The scheduler and the transaction that claims both check them with this code."""

import enum
from dataclasses import dataclass, field


class Policy(enum.StrEnum):
    AFFINITY = "affinity"
    ANTI_AFFINITY = "anti-affinity"
    SOFT_AFFINITY = "soft-affinity"
    SOFT_ANTI_AFFINITY = "soft-anti-affinity"


@dataclass
class GroupPlacement:
    """The hosts on which a group's members have claims. Both ends of a move count; claims that await release do not."""

    policy: Policy
    max_per_host: int
    # The IDs of servers, by the ID of their host.
    members: dict[str, set[str]] = field(default_factory=dict)

    def seat(self, server_id: str, host_id: str) -> None:
        self.members.setdefault(host_id, set()).add(server_id)

    def others(self, server_id: str, host_id: str) -> int:
        here = self.members.get(host_id, ())
        return len(here) - (server_id in here)

    def admits(self, server_id: str, host_id: str, vacated_host_id: str | None = None) -> bool:
        if self.policy is Policy.ANTI_AFFINITY:
            return self.others(server_id, host_id) < self.max_per_host
        if self.policy is Policy.AFFINITY:
            # A member that is moving rules out both its source and its destination, since it may end on either.
            elsewhere = (other for other in self.members if other not in (host_id, vacated_host_id))
            return not any(self.others(server_id, other) for other in elsewhere)
        return True
