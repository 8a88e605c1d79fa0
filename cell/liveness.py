"""Deciding whether a host that sends no heartbeats is down.

The heartbeats may have been lost on our side: by a broker, or by another replica that hangs or cannot write. So each
replica uses only what it has observed. Two things must be true. The replica's own probes have kept coming back through
the heartbeat queue. And the host has not answered a request to send a heartbeat to a queue that only this replica
reads.
"""

from collections.abc import Iterable


class LivenessTracker:
    """Tracks when this replica was able to receive heartbeats, and which hosts it has asked for one."""

    def __init__(self, down_time: float, report_interval: float) -> None:
        self._down_time = down_time
        self._max_gap = max(down_time / 2, report_interval * 2)
        # The unbroken period in which this replica was able to receive heartbeats.
        self._since = self._until = float("-inf")
        self._asked_at: dict[str, float] = {}

    def record_probe(self, sent_at: float, now: float) -> bool:
        """Return whether the probe is new. A probe is from the future if the clock has been set back."""
        if sent_at > now or sent_at <= self._until <= now:
            return False
        if not 0 < sent_at - self._until <= self._max_gap:
            self._since = now
            self._asked_at.clear()
        self._until = sent_at
        return True

    def record_heard(self, host_ids: Iterable[str]) -> None:
        for host_id in host_ids:
            self._asked_at.pop(host_id, None)

    def hosts_to_ask(self, late: Iterable[str], now: float) -> list[str]:
        """Choose which late hosts to ask. Just after an outage all hosts are late, so none is asked."""
        listening = self._until - self._since > self._down_time / 2
        self._asked_at = {host_id: self._asked_at.get(host_id, now) for host_id in late if listening}
        return list(self._asked_at)

    def unanswered(self) -> list[str]:
        """The hosts that were asked for a heartbeat and have not answered in time."""
        if self._until - self._since <= self._down_time:
            return []
        return [host_id for host_id, at in self._asked_at.items() if self._until - at >= self._down_time / 4]
