"""Checking that each message from a host comes from the host that it names.

The conductor has the public keys of the enrolled hosts. Each replica of the cell keeps a copy in memory.
"""

import logging
from collections.abc import Callable, Mapping

from wharfinger.common.concurrency.actor import Every
from wharfinger.common.protocol import signing
from wharfinger.common.protocol.directions import HostToCell, decode
from wharfinger.common.protocol.messages import Signed

LOG = logging.getLogger(__name__)

WARN_SECONDS = 10.0


class KeyRing:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._keys: Mapping[str, str] = {}
        self._warnings = Every(WARN_SECONDS)
        # None until a conductor has sent the keys.
        self.digest: int | None = None
        # A batch could not be verified. Its host may have been enrolled just now.
        self.may_be_outdated = False

    def replace(self, keys: Mapping[str, str]) -> None:
        self._keys, self.digest = keys, signing.keys_digest(keys)

    def verified(self, signed: Signed) -> list[HostToCell]:
        """The messages of the batch that its sender may send. Safe on any thread."""
        key = self._keys.get(signed.host_id)
        if not (key and signing.is_authentic(signed, key)):
            self.may_be_outdated = True
            self._warn("its signature is wrong" if key else "no such host is enrolled in this cell", signed.host_id)
            return []
        messages = [item for item in decode(signed.batch, HostToCell, signed.host_id) if isinstance(item, HostToCell)]
        own = [message for message in messages if message.host_id == signed.host_id]
        if len(own) < len(messages):
            self._warn("it speaks for another host", signed.host_id)
        return own

    def _warn(self, reason: str, host_id: str) -> None:
        if self._warnings.due(self._now()):
            LOG.warning("Dropped a message that was signed as the host %s: %s.", host_id, reason)
