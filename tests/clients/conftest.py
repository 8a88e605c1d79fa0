import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.clients.checks")

from tests.clients.checks import ROOT, assert_sound  # noqa: E402


@pytest.fixture(scope="session")
def venv():
    return Path(subprocess.check_output([ROOT / "tools/clients-venv"], text=True).strip())


@pytest.fixture
def cloud(start_cloud):
    """Each test has a new one, since the clients' own tests count flavors and networks."""
    cloud = start_cloud()
    yield cloud
    assert_sound(cloud)
