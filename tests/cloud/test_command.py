import itertools
import json

import yaml

from harness import run_script, until
from tests.api.helpers import HOST
from tests.cloud import consistency
from tests.cloud.steps import fenced


def test_a_member_takes_servers_through_their_lives_and_nothing_of_them_is_left(cloud, user, tmp_path):
    clouds = {"member": cloud.cloud_entry(user.project_name), "admin": cloud.cloud_entry("admin")}
    (tmp_path / "clouds.yaml").write_text(yaml.safe_dump({"clouds": clouds}))

    def openstack(line, who="member"):
        env = {"OS_CLIENT_CONFIG_FILE": str(tmp_path / "clouds.yaml"), "OS_CLOUD": who}
        done = run_script("openstack", *line.split(), env=env)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "json" in line else None

    def arrives(status):
        server = cloud.admin.wait_for(vm, status)
        consistency.assert_agree(cloud, user)
        return server[HOST]

    plain = openstack("server create --flavor m1.tiny --network private --image demo plain -f json")["id"]
    root = openstack("volume create --image demo --size 1 root -f json")["id"]
    data, port = user.add_volume(name="data"), user.add("port", network_id=user.network_id, name="extra")["id"]
    user.wait_for_volume(root, "available")
    vm = openstack("server create --flavor m1.tiny --network private --volume root vm -f json")["id"]
    user.wait_for(plain, "ACTIVE")
    hosts = [arrives("ACTIVE")]
    openstack("server add volume --enable-delete-on-termination vm data")
    user.wait_for_volume(data, "in-use")
    openstack("server add port vm extra")
    shown = openstack("server show vm -f json")
    assert [volume["id"] for volume in shown["volumes_attached"]] == [root, data]
    assert len(shown["addresses"]["private"]) == 2

    openstack("server resize --flavor m1.small vm")
    user.wait_for(vm, "VERIFY_RESIZE")
    openstack("server resize confirm vm")
    hosts.append(arrives("ACTIVE"))
    openstack(f"server migrate {vm}", "admin")
    user.wait_for(vm, "VERIFY_RESIZE")
    openstack("server migration confirm vm")
    hosts.append(arrives("ACTIVE"))
    openstack(f"server migrate --live-migration {vm}", "admin")
    hosts.append(arrives("ACTIVE"))
    openstack("server shelve vm plain")
    user.wait_for(plain, "SHELVED_OFFLOADED")
    hosts.append(arrives("SHELVED_OFFLOADED"))
    openstack("server unshelve vm plain")
    user.wait_for(plain, "ACTIVE")
    hosts.append(arrives("ACTIVE"))
    with fenced(cloud, hosts[-1]):
        openstack(f"server evacuate {vm}", "admin")
        hosts.append(arrives("SHUTOFF"))
    assert all(before != after for before, after in itertools.pairwise(hosts)), hosts

    openstack("server delete vm plain")
    until(lambda: (user.servers(), list(user.ports()), list(user.volumes())) == ([], [port], [root]), interval=0.3)
    consistency.assert_agree(cloud, user)
    cloud.assert_consistent()
    openstack("wharfinger audit", "admin")
    assert user.image.read(f"/v2/images?owner={user.project_id}")["images"] == []
