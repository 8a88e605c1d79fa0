"""A program that uses Libcloud's default OpenStack driver. It runs in Libcloud's environment.

Standard input has the `auth` of a cloud in clouds.yaml. The cloud must have a pool of floating IPs.
"""

import json
import sys
import time

from libcloud.compute.providers import get_driver
from libcloud.compute.types import Provider


def named(items, name):
    (item,) = (item for item in items if item.name == name)
    return item


def wait(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def settled(driver, node, vm_state):
    def is_there():
        extra = driver.ex_get_node_details(node.id).extra
        return (extra["vm_state"], extra["task_state"]) == (vm_state, None)

    wait(is_there)
    return driver.ex_get_node_details(node.id)


def use_floating_ip(driver, node):
    (pool,) = driver.ex_list_floating_ip_pools()
    address = pool.create_floating_ip()
    assert driver.ex_attach_floating_ip_to_node(node, address)
    assert driver.ex_get_floating_ip(address.ip_address).node_id == node.id
    wait(lambda: address.ip_address in json.dumps(driver.ex_get_node_details(node.id).extra["addresses"]))
    assert driver.ex_detach_floating_ip_from_node(node, address)
    assert address.delete()
    assert driver.ex_list_floating_ips() == []


def use_snapshot(driver, node):
    image = driver.create_image(node, "copy", metadata={"role": "web"})
    wait(lambda: driver.get_image(image.id).extra["status"] == "ACTIVE")
    listed = named(driver.list_images(), "copy")
    assert (listed.extra["serverId"], listed.extra["metadata"]["role"]) == (node.id, "web")
    settled(driver, node, "active")
    assert driver.delete_image(image)
    assert [image.name for image in driver.list_images()] == ["demo"]


def use_volume(driver, node):
    def becomes(state):
        wait(lambda: driver.ex_get_volume(volume.id).extra["state"] == state)
        return driver.ex_get_volume(volume.id)

    volume = driver.create_volume(1, "data")
    assert driver.attach_volume(node, becomes("available"))
    assert [attachment["serverId"] for attachment in becomes("in-use").extra["attachments"]] == [node.id]
    snapshot = driver.create_volume_snapshot(volume, "before")
    wait(lambda: named(driver.list_volume_snapshots(volume), "before").state == "available")
    # This returns false after Nova's 202.
    driver.destroy_volume_snapshot(snapshot)
    wait(lambda: not driver.ex_list_snapshots())
    assert driver.detach_volume(becomes("in-use"))
    assert driver.destroy_volume(becomes("available"))
    wait(lambda: not driver.list_volumes())


def use_actions(driver, node):
    for action, vm_state in [
        (driver.stop_node, "stopped"),
        (driver.start_node, "active"),
        (driver.reboot_node, "active"),
        (lambda node: driver.ex_resize(node, named(driver.list_sizes(), "m1.small")), "resized"),
        (driver.ex_confirm_resize, "active"),
    ]:
        assert action(node)
        node = settled(driver, node, vm_state)
    assert driver.ex_get_size(node.extra["flavorId"]).name == "m1.small"


def main():
    auth = json.load(sys.stdin)
    driver = get_driver(Provider.OPENSTACK)(
        auth["username"],
        auth["password"],
        ex_tenant_name=auth["project_name"],
        ex_force_auth_url=auth["auth_url"].removesuffix("/v3"),
        ex_force_auth_version="3.x_password",
    )
    group, key = driver.ex_create_security_group("web", "Web servers"), driver.create_key_pair("deploy")
    rule = driver.ex_create_security_group_rule(group, "tcp", 443, 443, "192.0.2.0/24")
    node = driver.create_node(
        name="web",
        size=named(driver.list_sizes(), "m1.tiny"),
        image=named(driver.list_images(), "demo"),
        networks=[named(driver.ex_list_networks(), "private")],
        ex_security_groups=[group],
        ex_keyname=key.name,
    )
    node = settled(driver, node, "active")
    assert ([each.id for each in driver.list_nodes()], len(node.private_ips)) == ([node.id], 1)
    (shown,) = named(driver.ex_get_node_security_groups(node), "web").rules
    assert (shown.id, shown.to_port, shown.ip_range) == (rule.id, 443, "192.0.2.0/24")

    for use in (use_floating_ip, use_snapshot, use_volume, use_actions):
        use(driver, node)

    assert driver.destroy_node(node)
    wait(lambda: not driver.list_nodes())
    # This returns false after Nova's 202.
    driver.ex_delete_security_group_rule(rule)
    assert named(driver.ex_list_security_groups(), "web").rules == []
    assert driver.ex_delete_security_group(group)
    assert driver.delete_key_pair(key)
    print(type(driver).__name__)


if __name__ == "__main__":
    main()
