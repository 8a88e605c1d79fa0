import base64
import shutil
import subprocess

import pytest

from harness.machine import missing
from tests.clients.checks import ROOT, client_environment, contents, run, write_public_key


@pytest.fixture
def tofu(cloud, tmp_path):
    """Runs a command in a copy of the example."""
    found = subprocess.run([ROOT / "tools/find-tofu"], stdout=subprocess.PIPE, text=True)
    if found.returncode == 127:
        missing("OpenTofu is not installed.")
    found.check_returncode()
    program, *plugins = found.stdout.splitlines()
    shutil.copy(ROOT / "examples/opentofu/main.tf", tmp_path)
    env = client_environment(cloud.dir, TF_VAR_public_key_file=str(write_public_key(tmp_path / "key.pub")))

    def tofu(command, *arguments):
        return run([program, command, "-no-color", "-input=false", *arguments], tmp_path, env)

    tofu("init", *(f"-plugin-dir={folder}" for folder in plugins))
    return tofu


def test_each_apply_leaves_nothing_to_plan_and_a_destroy_leaves_nothing(cloud, tofu):
    def apply(*variables):
        settings = [f"-var={variable}" for variable in variables]
        tofu("apply", "-auto-approve", *settings)
        # Its status is 2 if there is anything to change.
        tofu("plan", "-detailed-exitcode", *settings)
        cloud.assert_consistent()
        return {server["id"]: server for server in cloud.admin.servers("all_tenants=1")}

    before = contents(cloud)
    made = apply()
    assert {server["OS-EXT-SRV-ATTR:host"] for server in made.values()} == {"host1", "host2"}
    for server in made.values():
        assert (server["status"], server["key_name"]) == ("ACTIVE", "deploy")
        assert server["flavor"]["extra_specs"]["billing:class"] == "small"
        assert server["addresses"].keys() == {"private", "backend"}
        assert b"nginx" in base64.b64decode(server["OS-EXT-SRV-ATTR:user_data"])

    changed = apply("size=large", "release=2")
    assert changed.keys() == made.keys()
    for server in changed.values():
        assert (server["status"], server["flavor"]["original_name"]) == ("ACTIVE", "web.large")
        assert (server["metadata"]["release"], sorted(server["tags"])) == ("2", ["release-2", "web"])

    stopped = apply("size=large", "release=2", "power_state=shutoff")
    assert {key: server["status"] for key, server in stopped.items()} == dict.fromkeys(made, "SHUTOFF")

    tofu("destroy", "-auto-approve")
    cloud.assert_consistent()
    assert contents(cloud) == before
