"""What every test may use: real clouds, private databases, and waiting on conditions."""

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
