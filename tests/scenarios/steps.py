"""What scenarios do and look at."""

import contextlib
import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

from harness import until
from tests.simulator.api.cloud import SimulatedCloud

BUILDS_AT_ONCE = 4
TINY = {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}
SMALL = {"VCPU": 1, "MEMORY_MB": 2048, "DISK_GB": 20}
USERS_OWN = "made by the user"


# Looking.


def host_of(cloud, server_id):
    return cloud.admin.server(server_id)["OS-EXT-SRV-ATTR:host"]


def guests_of(cloud, server_id):
    """Whether the server's guest is running, on each host that has one."""
    files = {name: host.guests().get(server_id) for name, host in cloud.hosts.items()}
    return {name: file["running"] for name, file in files.items() if file}


def usage(cloud, host):
    """All that is held of a host, by whichever consumers."""
    usages = cloud.admin.placement.read(f"/resource_providers/{cloud.providers()[host]}/usages")["usages"]
    return {resource_class: used for resource_class, used in usages.items() if used}


def ports(cloud, **filters):
    """By ID, as an admin sees them."""
    return {port["id"]: port for port in cloud.admin.network.read("/v2.0/ports", params=filters)["ports"]}


def boots(user, server_id):
    """How often the guest has booted, by its console."""
    return user.act(server_id, "os-getConsoleOutput", {}, expect=200).json()["output"].count("GUEST-READY")


def services(cloud):
    listed = cloud.admin.compute.read("/os-services?binary=nova-compute")["services"]
    return {service["host"]: service for service in listed}


def disk(cloud, server_id, host=None):
    """The file that is the disks of the server's guest, on its own host unless another is named."""
    return Path(cloud.hosts[host or host_of(cloud, server_id)].guests()[server_id]["disks"])


def quota_used(user):
    used = user.compute.read("/limits")["limits"]["absolute"]
    return {"instances": used["totalInstancesUsed"], "cores": used["totalCoresUsed"], "ram": used["totalRAMUsed"]}


def last_request(user, server_id, action):
    actions = user.compute.read(f"/servers/{server_id}/os-instance-actions")["instanceActions"]
    return next(item["request_id"] for item in actions if item["action"] == action)


# Waiting.


def cause_of_failure(user, server_id, action):
    """What the events of the server's last such action say, once it has ended. It must have failed."""
    path = f"/servers/{server_id}/os-instance-actions/{last_request(user, server_id, action)}"

    def ended():
        events = user.compute.read(path)["instanceAction"]["events"]
        return all(event["finish_time"] for event in events) and events

    failed = [event for event in until(ended) if event["result"] == "Error"]
    assert failed, f"The {action} did not fail."
    return " ".join(event["details"] for event in failed)


def wait_for_audit(cloud, host):
    """A new inventory arrives with a list of all that the host has, so seeing it proves that an audit has run."""
    path = f"/resource_providers/{cloud.providers()[host]}/inventories/VCPU"
    cloud.resize_host(host, VCPU=cloud.admin.placement.read(path)["total"] - 1)


def wait_until_on(cloud, server_id, host, *, status="ACTIVE", resources=TINY):
    """The server has settled: its one guest, its one allocation and its ports are on that host."""
    assert cloud.admin.wait_for(server_id, status)["OS-EXT-SRV-ATTR:host"] == host

    def only_there():
        assert guests_of(cloud, server_id) == {host: status in ("ACTIVE", "RESCUE")}
        assert cloud.allocations(server_id) == {host: resources}
        assert {port["binding:host_id"] for port in ports(cloud, device_id=server_id).values()} == {host}
        return True

    until(only_there)


def wait_until_nowhere(cloud, server_id):
    """The server has no guest, allocation or port."""

    def nowhere():
        assert (guests_of(cloud, server_id), cloud.allocations(server_id)) == ({}, {})
        assert not ports(cloud, device_id=server_id)
        return True

    until(nowhere)


def wait_for_state(cloud, host, state):
    until(lambda: cloud.host_states()[host] == state)


def wait_until_usable(cloud):
    until(lambda: set(cloud.host_states().values()) == {"up"})


def wait_for_neighbours(cloud):
    """Until the built-in services answer again."""

    def answering():
        with contextlib.suppress(requests.ConnectionError):
            return cloud.admin.network.get("/v2.0/networks").ok and cloud.admin.volume.get("/volumes").ok
        return False

    until(answering)


def throughout(check):
    """Run `check`, which asserts, again and again while the block runs, and once after it."""
    simulated = SimulatedCloud.in_use
    return simulated.watching(check) if simulated else _watching_on_a_thread(check)


@contextlib.contextmanager
def _watching_on_a_thread(check):
    ended = threading.Event()

    def watch():
        check()
        while not ended.wait(0.1):
            check()

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            yield
        finally:
            ended.set()
        watcher.result()
    check()


# Doing.


@contextlib.contextmanager
def only_enabled(cloud, *hosts):
    """Steer the scheduler for a while. Unlike asking for a host, this leaves a later attempt free to go elsewhere."""
    others = [f"/os-services/{service['id']}" for name, service in services(cloud).items() if name not in hosts]
    try:
        for path in others:
            cloud.admin.compute.put(path, {"status": "disabled"}, expect=200)
        yield
    finally:
        for path in others:
            cloud.admin.compute.put(path, {"status": "enabled"}, expect=200)


def set_service(cloud, host, **fields):
    cloud.admin.compute.put(f"/os-services/{services(cloud)[host]['id']}", fields, expect=200)


def user_with_quota(cloud, **limits):
    user = cloud.new_user()
    cloud.admin.compute.put(f"/os-quota-sets/{user.project_id}", {"quota_set": limits}, expect=200)
    return user


def write_data(cloud, server_id):
    """Write something new to the guest's disks, and return all that they hold."""
    path = disk(cloud, server_id)
    with path.open("a") as file:
        file.write(f"Written in the guest: {uuid.uuid4()}\n")
    return path.read_text()


def stop(cloud, server_id):
    cloud.admin.act(server_id, "os-stop")
    cloud.admin.wait_for(server_id, "SHUTOFF")


def boot_on(cloud, host, **fields):
    """The ID of an ACTIVE server of the admin's on that host."""
    return cloud.admin.boot(host=host, **fields)["id"]


def begin_held_build(cloud, host, **fields):
    """The ID of a server of the demo user's whose guest is half made on that host, until its hold/spawn is cleared."""
    cloud.hosts[host].set("hold/spawn")
    with only_enabled(cloud, host):
        server_id = cloud.demo.create(**fields)
        until(lambda: guests_of(cloud, server_id))
    assert guests_of(cloud, server_id) == {host: False}
    return server_id


def create_several(user, count, **fields):
    """The IDs of the servers of one request, in the order of their names."""
    body = user.server_body(min_count=count, max_count=count, return_reservation_id=True, **fields)
    reservation_id = user.compute.post("/servers", body, expect=202).json()["reservation_id"]
    servers = user.servers(f"reservation_id={reservation_id}&sort_key=display_name&sort_dir=asc")
    assert len(servers) == count
    return [server["id"] for server in servers]


def create_port(user):
    body = {"port": {"network_id": user.network_id, "name": USERS_OWN}}
    return user.network.post("/v2.0/ports", body, expect=201).json()["port"]["id"]


def leave_room_for(cloud, host, tiny_servers):
    """In all, counting those that it has. An inventory without a class has none of it, so the least is half of one."""
    cloud.resize_host(host, MEMORY_MB=TINY["MEMORY_MB"] * tiny_servers or TINY["MEMORY_MB"] // 2)


def power_off(cloud, host):
    cloud.hosts[host].set("off")
    wait_for_state(cloud, host, "down")


def power_on(cloud, host):
    cloud.hosts[host].clear("off")
    wait_for_state(cloud, host, "up")


def fence(cloud, host):
    """Cut the host's power and say so, which spares waiting for its silence."""
    cloud.hosts[host].set("off")
    until(lambda: not any(guest["running"] for guest in cloud.hosts[host].guests().values()))
    set_service(cloud, host, forced_down=True)


def unfence(cloud, host):
    set_service(cloud, host, forced_down=False)
    power_on(cloud, host)


def wipe(cloud, host):
    """Remove a host's guests with their disks."""
    for server_id in cloud.hosts[host].guests():
        disk(cloud, server_id, host).unlink()
        (cloud.hosts[host].folder / "guests" / f"{server_id}.json").unlink()


def switch_from_inside(cloud, server_id, *, running):
    """What a guest does when it shuts itself down, or an operator behind the cloud's back."""
    host = cloud.hosts[host_of(cloud, server_id)]
    draft = host.folder / "guest.draft"
    draft.write_text(json.dumps(host.guests()[server_id] | {"running": running}))
    draft.replace(host.folder / "guests" / f"{server_id}.json")
