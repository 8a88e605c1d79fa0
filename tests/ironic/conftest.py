import pytest

pytest.register_assert_rewrite("tests.ironic.site")

from tests.ironic.site import running_site  # noqa: E402


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with running_site(tmp_path_factory.mktemp("site"), "--hosts", 2) as site:
        yield site


@pytest.fixture
def site(shared_site):
    """Two hosts, each with a shard. The records are checked as the test leaves them, and again with no server left."""
    yield shared_site
    try:
        shared_site.assert_consistent()
    finally:
        shared_site.clear()
