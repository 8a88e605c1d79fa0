import os
from pathlib import Path

import pytest

from tests.cloud.conftest import cloud, user

# isort: split
from tests.clients.neutron.site import OvnSite


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    if running := os.environ.get("OVN_CLOUD_DIR"):
        yield OvnSite(Path(running))
        return
    with OvnSite(tmp_path_factory.mktemp("ovn")) as site:
        yield site
