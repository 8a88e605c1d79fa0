"""Fixtures for tests on the simulator. A folder's conftest.py imports them."""

import pytest

from tests.simulator.simulation import simulation


@pytest.fixture
def layout():
    """host1 is in cell1, and host2 in cell2."""
    return {"hosts": 2, "cells": 2}


@pytest.fixture
def sim(layout, starts_simulator):
    with simulation(**{"replicas": 1, **layout}) as simulated:
        yield simulated


@pytest.fixture
def cloud(sim):
    return sim.cloud
