"""A compute daemon runs on every host, and most of its memory is what it imports."""

import re

import pytest

from harness import until

pytestmark = pytest.mark.process

HEAVY = {
    "alembic", "falcon", "jinja2", "jsonschema", "keystonemiddleware", "numpy", "openstack",
    "oslo_policy", "pkg_resources", "pymysql", "pyparsing", "setuptools", "sqlalchemy",
}  # fmt: skip
OURS = {"clients", "common", "compute", "drivers"}


def test_a_compute_daemon_loads_no_heavy_library_and_no_other_daemon(site):
    site.start("compute", env={"PYTHONPROFILEIMPORTTIME": "1"})
    until(lambda: "wharfinger-compute has started" in site.log("compute"))
    modules = [name.split(".") for name in re.findall(r"^import time:.*\| +(\S+)$", site.log("compute"), re.MULTILINE)]
    libraries = {parts[0] for parts in modules}
    assert {"kombu", "keystoneauth1"} <= libraries
    assert not libraries & HEAVY
    assert {parts[1] for parts in modules if parts[0] == "wharfinger" and parts[1:]} == OURS
