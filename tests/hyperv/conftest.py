import pytest

from tests.hyperv.bed import HypervStandInBed


@pytest.fixture
def bed(tmp_path):
    with HypervStandInBed(tmp_path) as bed:
        yield bed
