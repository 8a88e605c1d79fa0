"""keystoneauth's pacing of requests, which goes by the machine's clock.

Even with no rate limit, an adapter sleeps until the time at which it was made. So a clock that is set back, as NTP may
do soon after a boot, would stall every request for that long.
"""

from typing import Any

import requests
from keystoneauth1.session import Session


def turn_off(session: Session) -> None:
    paced = session.request

    def request(*given: Any, **named: Any) -> requests.Response:
        named.pop("rate_semaphore", None)
        return paced(*given, **named)

    session.request = request  # type: ignore[method-assign]
