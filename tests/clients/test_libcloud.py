"""Libcloud's default driver, which knows no microversions and so uses the proxy routes."""

import json
import subprocess

from harness.floating_ips import add_pool
from harness.machine import environment
from harness.venvs import cached_venv, module_command
from tests.clients.checks import contents


def test_a_servers_life_leaves_nothing_behind(cloud):
    command = module_command(cached_venv("libcloud", ["apache-libcloud==3.*"]), "tests.clients.libcloud_user")
    add_pool(cloud)
    before, auth = contents(cloud), json.dumps(cloud.clouds["wharfinger-demo"]["auth"])
    printed = subprocess.check_output(command, input=auth, text=True, env=environment())
    assert printed == "OpenStack_1_1_NodeDriver\n"
    cloud.assert_consistent()
    assert contents(cloud) == before
