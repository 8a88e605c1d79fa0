import base64
import re

from tests.clients.checks import ROOT, client_environment, contents, run, write_public_key


def test_a_second_run_changes_nothing(cloud, venv, tmp_path):
    key = write_public_key(tmp_path / "key.pub")
    env = client_environment(cloud.dir, ANSIBLE_HOME=str(tmp_path / "ansible"), ANSIBLE_NOCOLOR="1")

    def changes(play, *variables):
        settings = [f"--extra-vars={variable}" for variable in (f"public_key_file={key}", *variables)]
        printed = run([venv / "bin/ansible-playbook", *settings, ROOT / "examples/ansible" / play], tmp_path, env)
        return int(re.search(r"^localhost .* changed=(\d+)", printed, re.MULTILINE)[1])

    def servers():
        return {server["name"]: server for server in cloud.admin.servers("all_tenants=1")}

    def cores():
        return cloud.demo.compute.read("/limits")["limits"]["absolute"]["maxTotalCores"]

    before = contents(cloud), cores()
    assert changes("up.yaml") == 6
    made = servers()
    assert {server["OS-EXT-SRV-ATTR:host"] for server in made.values()} == {"host1", "host2"}
    for name, server in made.items():
        assert (server["metadata"], server["tags"], server["key_name"]) == ({"role": name}, ["db"], "deploy")
        assert (server["status"], server["OS-EXT-AZ:availability_zone"]) == ("ACTIVE", "east")
        assert b"postgresql" in base64.b64decode(server["OS-EXT-SRV-ATTR:user_data"])
    assert cores() == 16
    assert changes("up.yaml") == 0

    assert changes("up.yaml", "standby=stop") == 1
    assert cloud.demo.server(made["standby"]["id"])["status"] == "SHUTOFF"
    assert changes("up.yaml", "standby=stop") == 0

    assert changes("down.yaml") == 6
    cloud.assert_consistent()
    assert (contents(cloud), cores()) == before
