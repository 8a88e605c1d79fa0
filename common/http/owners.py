"""Whose share of a server a request takes: its project's, once its credential is known to be that project's.

Only the application can tell, and it needs a thread to. So a credential's first request waits among the strangers from
its address, and is then given back to wait with its project. Later ones go there at once.
"""

from collections.abc import Hashable
from wsgiref.types import WSGIEnvironment

OWNER = "wharfinger.owner"


class Reassigned(BaseException):
    """No Exception, so that it passes the application's handlers of errors."""

    def __init__(self, owner: str) -> None:
        self.owner = owner


def belongs_to(environ: WSGIEnvironment, owner: str) -> None:
    """Call this as soon as the caller is known, and before the body is read. Under another server it does nothing."""
    if environ.get(OWNER, owner) != owner:
        raise Reassigned(owner)


def stranger(environ: WSGIEnvironment, *, has_credential: bool) -> Hashable:
    """Those without one are apart, so that a flood of them keeps nobody from logging in."""
    return environ["REMOTE_ADDR"], has_credential
