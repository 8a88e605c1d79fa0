"""keystoneauth's pacing of requests, which goes by the machine's clock.

Even with no rate limit, an adapter sleeps until the time at which it was made. So a clock that is set back, as NTP may
do soon after a boot, would stall every request for that long.
"""

from keystoneauth1.session import Session


def turn_off(session: Session) -> None:
    request = session.request
    session.request = lambda *given, **named: request(*given, **named | {"rate_semaphore": None})  # type: ignore[method-assign]
