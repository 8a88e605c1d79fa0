import pytest

from tests.hyperv.sandbox import HypervStandInSandbox


@pytest.fixture
def sandbox(tmp_path):
    with HypervStandInSandbox(tmp_path) as sandbox:
        yield sandbox
