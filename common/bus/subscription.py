"""Keeping a listener's queues bound.

A broker notifies a listener when its queue is deleted, but not when the exchange or a binding is. Without this check
the listener would never receive a message again.
"""

import logging
from collections.abc import Callable, Collection

LOG = logging.getLogger(__name__)


class Subscription:
    def __init__(self, topics: Collection[str], is_routed: Callable[[str], bool], bind: Callable[[], None]) -> None:
        """`is_routed` returns false only if the broker confirms that a cast to the topic reaches no queue."""
        self._topics = sorted(set(topics))
        self._is_routed = is_routed
        self._bind = bind

    def check(self) -> None:
        if lost := next((topic for topic in self._topics if not self._is_routed(topic)), None):
            LOG.warning("The broker has lost the exchange or binding of %s, which is now declared again.", lost)
            self._bind()
