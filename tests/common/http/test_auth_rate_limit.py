import socket
import time

import pytest
from keystoneauth1 import adapter, exceptions, session

from wharfinger.common.http import auth_rate_limit


def test_a_request_does_not_wait_for_a_clock_that_was_set_back(monkeypatch):
    auth_rate_limit.turn_off()
    client, an_hour_ago, sleeps = adapter.Adapter(session.Session()), time.time() - 3600, []
    with socket.socket() as closed, monkeypatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        patch.setattr(time, "time", lambda: an_hour_ago)
        patch.setattr(time, "sleep", sleeps.append)
        with pytest.raises(exceptions.ConnectFailure):
            client.get(f"http://127.0.0.1:{closed.getsockname()[1]}/", authenticated=False)
    assert max(sleeps, default=0) < 3000
