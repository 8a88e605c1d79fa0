"""Finding the owner of a request, whose share of the server's threads it uses. Normally that is its project.

Only the application can validate a credential, and it needs a thread to do so. The first request with a new credential
therefore counts against the client's address, and is then queued again for its project. Later ones go there directly.
"""

from collections.abc import Hashable
from wsgiref.types import WSGIEnvironment

OWNER = "wharfinger.owner"


class Reassigned(BaseException):
    """The request must be queued again for this owner. It is no Exception, so that error handlers let it pass."""

    def __init__(self, owner: str, share: str) -> None:
        self.owner = owner
        self.share = share


def belongs_to(environ: WSGIEnvironment, owner: str, waits_for: str = "") -> None:
    """Call this as soon as the caller is known, and before the body is read. Under another server it does nothing.

    The requests that wait for a slow service have a separate share, so that they do not delay the owner's others.
    """
    share = f"{owner}, waiting for {waits_for}" if waits_for else owner
    if environ.get(OWNER, share) != share:
        raise Reassigned(owner, share)


def unauthenticated(environ: WSGIEnvironment, *, has_credential: bool) -> Hashable:
    """Requests with no credential have a separate share, so that a flood of them does not block new credentials."""
    return environ["REMOTE_ADDR"], has_credential
