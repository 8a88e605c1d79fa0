import contextlib
import shutil

import pytest

from harness import trusted_placement
from tests.placement.service import serve


@pytest.fixture(scope="session")
def empty_sqlite(tmp_path_factory):
    path = tmp_path_factory.mktemp("placement") / "empty.sqlite"
    trusted_placement.migrated(f"sqlite:///{path}").close()
    return path


@pytest.fixture
def start_placement(tmp_path, empty_sqlite):
    """`start_placement(settings)` serves an empty Placement API on SQLite, and gives its client."""
    with contextlib.ExitStack() as stack:
        url = f"sqlite:///{shutil.copy(empty_sqlite, tmp_path)}"
        yield lambda settings="": stack.enter_context(serve(tmp_path, url, settings))


@pytest.fixture
def placement(start_placement):
    return start_placement()
