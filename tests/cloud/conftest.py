import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.cloud.consistency", "tests.cloud.member", "tests.cloud.site")

from tests.cloud import configs, consistency  # noqa: E402
from tests.cloud.site import Site  # noqa: E402

SECRETS = (configs.PASSWORD, "chap-secret", "gAAAAA")


@pytest.fixture(scope="session", autouse=True)
def _real(starts_real_services):
    pass


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    if running := os.environ.get("CLOUD_DIR"):
        yield Site(Path(running))
        return
    with Site(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture
def cloud(site):
    """No daemon of ours may log a traceback or a secret."""
    logs = {path: path.stat().st_size for path in (site.dir / "logs").iterdir()}
    yield site
    for path, start in logs.items():
        logged = path.read_bytes()[start:].decode(errors="replace")
        assert not [word for word in ("Traceback", *SECRETS) if word in logged], logged


@pytest.fixture
def user(cloud):
    """A member of a new project. Afterwards its servers are deleted, and the services must hold nothing of them."""
    user = cloud.new_user()
    yield user
    user.delete(*(server["id"] for server in user.servers()))
    consistency.assert_agree(cloud, user)
