"""`until` retries only a condition that may still come true."""

import pytest

from harness import Client, until
from harness.http import ServerError
from tests.simulator.api import transport

PORT = 9


def answering(*statuses):
    remaining = iter(statuses)

    def application(environ, start_response):
        start_response(f"{next(remaining)} Status", [])
        return [b"{}"]

    return transport.mounted(PORT, application)


@pytest.fixture
def compute():
    return Client(f"http://127.0.0.1:{PORT}", service="compute")


def test_a_poll_continues_after_a_404_or_a_503(compute):
    with answering(404, 503, 200):
        assert until(lambda: compute.get("/", expect=200)).status_code == 200


@pytest.mark.parametrize("expect", [200, None])
def test_a_500_ends_a_poll(compute, expect):
    with answering(500, 200), pytest.raises(ServerError):
        until(lambda: compute.get("/", expect=expect).ok)
