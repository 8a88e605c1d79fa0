"""When a host's silence may be blamed on the host.

Its heartbeats may have been lost on our side: by a broker, or by another replica that hangs or cannot write. So each
replica judges by what it has seen for itself. Its own echoes must have kept coming back through the heartbeats' queue,
and the host must have left unanswered a request for a heartbeat, to be sent to a queue that only this replica reads.
"""

from collections.abc import Iterable


class Silence:
    def __init__(self, down_time: float, report_interval: float) -> None:
        self._down_time = down_time
        self._longest_gap = max(down_time / 2, report_interval * 2)
        # The stretch of time through which this replica could have heard a heartbeat.
        self._since = self._until = float("-inf")
        self._asked_at: dict[str, float] = {}

    def take_echo(self, sent_at: float, now: float) -> bool:
        """Whether it is news. One from the future is forged, or older than a step of the clock."""
        if sent_at > now or sent_at <= self._until <= now:
            return False
        if not 0 < sent_at - self._until <= self._longest_gap:
            self._since = now
            self._asked_at.clear()
        self._until = sent_at
        return True

    def heard(self, host_ids: Iterable[str]) -> None:
        for host_id in host_ids:
            self._asked_at.pop(host_id, None)

    def to_ask(self, late: Iterable[str], now: float) -> list[str]:
        """Of the hosts whose heartbeats are late. None is asked just after an outage, when all of them are."""
        listening = self._until - self._since > self._down_time / 2
        self._asked_at = {host_id: self._asked_at.get(host_id, now) for host_id in late if listening}
        return list(self._asked_at)

    def unanswered(self) -> list[str]:
        """The hosts that have had their chance to answer."""
        if self._until - self._since <= self._down_time:
            return []
        return [host_id for host_id, at in self._asked_at.items() if self._until - at >= self._down_time / 4]
