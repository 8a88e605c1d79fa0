import socket

import pytest

from tests.notifications.helpers import BOTH
from tests.simulator.api.fixtures import real_time_afterwards, start_cloud
from tests.simulator.fixtures import cloud, sim


@pytest.fixture
def absent_broker():
    """An option for a broker that refuses connections, so that notifications stay in the database."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"transport_url = rabbit://user:password@127.0.0.1:{reserved.getsockname()[1]}/\n"


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1, "control_config": BOTH}
