"""What the tests, benchmarks and conformance runners share: running clouds, HTTP clients and polling.

It is used from a checkout, is not installed, and does not need pytest.
"""

from harness.cloud import Cloud, FakeHost
from harness.http import Client, User
from harness.machine import free_ports, is_alive, require_programs, run_script, script
from harness.waiting import until

__all__ = [
    "Client",
    "Cloud",
    "FakeHost",
    "User",
    "free_ports",
    "is_alive",
    "require_programs",
    "run_script",
    "script",
    "until",
]
