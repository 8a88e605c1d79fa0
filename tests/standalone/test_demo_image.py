"""Building and caching the demo image. The other tests here boot it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import require_programs
from harness.drivers.libvirt_sandbox import qemu_img, require_demo_image
from wharfinger.common.errors import SetupError
from wharfinger.standalone import demo_image

pytestmark = pytest.mark.real


def test_once_built_it_needs_no_program(monkeypatch):
    image = require_demo_image()
    monkeypatch.setenv("PATH", "")
    assert demo_image.path(pytest.fail) == image


def test_without_apt_it_says_how_to_upload_one(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SetupError, match=r"(?s)is not installed.*openstack image create"):
        demo_image.path()


@pytest.fixture
def apt(tmp_path, monkeypatch):
    """An empty cache, and a function that changes apt's settings."""
    require_programs(*demo_image.PROGRAMS)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    (tmp_path / "empty").mkdir()

    def point_at_nothing(*settings):
        lines = [f'{setting} "{tmp_path}/empty";' for setting in settings]
        (tmp_path / "apt.conf").write_text("\n".join([*lines, f'Dir::Cache "{tmp_path}/empty";\n']))

    return point_at_nothing


def test_a_failed_build_says_why_and_caches_nothing(tmp_path, apt):
    apt("Dir::State::Lists", "Dir::Etc::SourceList", "Dir::Etc::SourceParts")
    with pytest.raises(SetupError, match=r"(?s)apt knows no kernel.*openstack image create"):
        demo_image.path()
    assert {path.name for path in (tmp_path / "a cache" / "wharfinger").iterdir()} == {"demo.lock", "demo.log"}


@pytest.mark.slow
def test_concurrent_first_uses_build_one_image_without_the_systems_package_lists(tmp_path, apt):
    apt("Dir::State::Lists")
    with ThreadPoolExecutor(3) as pool:
        ((image, _),) = set(pool.map(lambda _: (path := demo_image.path(), path.stat().st_ino), range(3)))
    assert json.loads(qemu_img("info", "--output", "json", image))["format"] == demo_image.DISK_FORMAT
    assert not list(image.parent.glob("demo-build-*"))
