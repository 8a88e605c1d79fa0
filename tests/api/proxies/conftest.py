import functools

import pytest


@pytest.fixture
def old(user):
    """Sends the user's request at microversion 2.1, as a client that knows no microversions does."""
    return functools.partial(user.compute.request, version=None)
