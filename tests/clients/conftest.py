import os
import subprocess
from pathlib import Path

import pytest
import yaml

pytest.register_assert_rewrite("tests.clients.checks", "tests.cloud.consistency")

from tests.clients.checks import ROOT, assert_sound, client_environment  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def _real(starts_real_services):
    pass


@pytest.fixture(scope="session")
def venv():
    return Path(subprocess.check_output([ROOT / "tools/clients-venv"], text=True).strip())


@pytest.fixture
def cloud(start_cloud):
    """Each test has a new one, since the clients' own tests count flavors and networks."""
    cloud = start_cloud()
    yield cloud
    assert_sound(cloud)


@pytest.fixture
def run_suite(cloud, venv, tmp_path):
    """Runs the functional tests that come with a client."""

    def run(source, reasons=None, take=()):
        admin, demo = (cloud.clouds[name] for name in ("wharfinger", "wharfinger-demo"))
        # The last two must exist, but no test of compute logs in with them.
        clouds = {"devstack-admin": admin, "devstack": demo, "devstack-alt": demo, "devstack-system-admin": admin}
        (tmp_path / "clouds.yaml").write_text(yaml.safe_dump({"clouds": clouds}))
        names = [name for tests in (reasons or {}).values() for name in tests]
        choice = ["--only", os.environ.get("CLIENT_TESTS", ""), "--leave-out", *names, "--take", *take]
        command = [venv / "bin/python", "-P", Path(__file__).with_name("runner.py"), source, *choice]
        path = f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"
        env = client_environment(tmp_path, PATH=path, OS_TEST_TIMEOUT="300", OS_LOG_CAPTURE="1")
        assert subprocess.run(command, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL).returncode == 0

    return run
