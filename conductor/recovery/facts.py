"""What the decisions of automatic recovery are made from. loading.py and inquiries.py obtain these values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from wharfinger.apidb.drain.planning import ServerOnHost
from wharfinger.apidb.hosts.fences import HostFence
from wharfinger.apidb.hosts.recovery_pause import Pause
from wharfinger.apidb.servers.refusals import Refusal
from wharfinger.common.protocol.messages import HostRequest

# Instance actions, migrations, fences and notifications show this in place of a user's ID.
USER_ID = "automatic-recovery"
SHORTEST_RETRY_SECONDS = 5.0
LONGEST_RETRY_SECONDS = 300.0


@dataclass(frozen=True)
class Failures:
    """A series of failed attempts."""

    first_at: float
    last_at: float
    cause: str

    def wait(self, now: float) -> float:
        """Seconds until the next attempt. The pause grows with the time for which attempts have been failing."""
        pause = min(max((self.last_at - self.first_at) / 4, SHORTEST_RETRY_SECONDS), LONGEST_RETRY_SECONDS)
        return max(self.last_at + pause - now, 0) if self.last_at <= now else 0


@dataclass(frozen=True, kw_only=True)
class HostFacts:
    id: str
    name: str
    cell: str
    cell_heard_at: float
    address: str
    witness: str | None
    boot_id: str
    # It changes whenever the host's cell has news of it.
    revision: int
    up: bool
    down_at: float
    disabled: bool
    forced_down: bool
    in_doubt: bool
    awaits_upgrade: bool
    stopped_cleanly: bool
    has_hypervisor: bool
    has_device: bool
    has_wrong_device: bool
    connected: bool
    # The name of an aggregate that opts the host out.
    excluded_by: str | None
    last_fence: HostFence | None
    # The fence that allows its servers to move.
    fence_in_force: HostFence | None
    # Since it went down.
    failed_fences: Failures | None

    @property
    def is_unexplained(self) -> bool:
        """Whether it is silent, and no operator's action, clean stop or fence accounts for that."""
        return self.connected and not (self.up or self.disabled or self.forced_down or self.stopped_cleanly)


@dataclass(frozen=True, kw_only=True)
class CloudFacts:
    # The hosts that are down or fenced, by ID.
    hosts: Mapping[str, HostFacts] = field(default_factory=dict)
    # The number of enabled hosts that are up, by cell. Empty unless several hosts are silent.
    hosts_up: Mapping[str, int] = field(default_factory=dict)
    # The hosts that count towards the rate limit.
    recently_fenced: frozenset[str] = frozenset()
    pause: Pause | None = None
    restoring: bool = False


@dataclass(frozen=True, kw_only=True)
class ServerFacts:
    hosted: ServerOnHost
    # Whether its current claim is on the host.
    lives_here: bool
    # A move to or from the host has left a guest that may be running there, and no other guest runs or may start.
    is_blocked: bool
    # The storage that holds its local disks, if another host has it too.
    storage_id: str | None
    # Why an evacuation would be refused if the host were down.
    refusals: Sequence[Refusal]
    # What that evacuation would ask of the scheduler. None if the server does not live here.
    request: HostRequest | None
    # Its automatic evacuations since the host was fenced.
    failures: Failures | None


@dataclass(frozen=True, kw_only=True)
class LifeCheck:
    """The result of looking for signs of life in a silent host."""

    asked_at: float
    # What showed life.
    sign: str | None = None
    # Why a lack of signs would prove nothing.
    doubt: str | None = None


@dataclass(frozen=True, kw_only=True)
class RoomCheck:
    """The result of a dry run of the scheduler."""

    asked_at: float
    # By server ID: why it fits on no host, or an empty text if it fits.
    refusals: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Watch:
    """What one conductor has itself observed about a host. It is lost at a restart, and the delay then begins again."""

    # Since when there has been no objection to a fence, no sign of life, and no outage of this conductor.
    since: float
    life: LifeCheck | None = None
    room: RoomCheck | None = None
