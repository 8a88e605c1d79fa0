"""The promise, as an operator can check it: from the APIs and the hosts' files."""

import math
import re
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from pathlib import Path

from harness.cloud import OUR_TRACEBACK
from tests.distributed.chaos import hosts

HOST = "OS-EXT-SRV-ATTR:host"
ENDED = {"confirmed", "reverted", "done", "completed", "cancelled", "error"}
RUNS = {"ACTIVE": True, "SHUTOFF": False, "PAUSED": False, "SUSPENDED": False, "SHELVED": False}
# Other faults may hold up the news that a host is back.
RETURN_SECONDS = 120
# These begin again from the image, since the hosts share no storage.
NEW_DISKS = ("rebuild", "evacuate")
# When a broker refuses a listener, that library has oslo.utils log the traceback before it tries again.
LIBRARYS_RETRY = re.compile(r"(Unable to connect to AMQP server.*\n).* oslo_utils.excutils .*\n")


def one_guest_runs_at_most(cloud):
    with hosts.standing_still(*cloud.hosts.values()):
        running = Counter(guest["server"] for guest in hosts.running(*cloud.hosts.values()))
    twice = [server_id for server_id, count in running.items() if count > 1]
    assert not twice, f"Two guests are running, of {twice}."


def no_working_host_is_down(cloud, history):
    asked_at = time.monotonic()
    if listed := history.attempt(cloud.admin.compute, "GET", "/os-services?binary=nova-compute"):
        for name in (service["host"] for service in listed.json()["services"] if service["state"] == "down"):
            excused = asked_at < history.power_back_at.get(name, -math.inf) + RETURN_SECONDS
            assert excused, f"{name} works, and is shown as down."


def all_servers(cloud):
    """By ID. Large servers end a page early, so only its link tells whether more follow."""
    servers, links = {}, [{"href": "/servers/detail?all_tenants=1"}]
    while links:
        page = cloud.admin.compute.read(links[0]["href"])
        servers |= {server["id"]: server for server in page["servers"]}
        links = page.get("servers_links")
    return servers


def at_rest(cloud, history):
    """The servers, by ID, once nothing is pending and nothing has leaked. A resize may await its verdict."""
    servers = all_servers(cloud)
    history.note_errors(servers.values())
    stuck = {key: task for key, server in servers.items() if (task := server["OS-EXT-STS:task_state"])}
    assert not stuck, f"Servers are stuck: {stuck}"
    states = cloud.host_states()
    assert set(states.values()) == {"up"}, f"A host is down: {states}"
    moves = [move for move in migrations(cloud) if move["status"] not in ENDED]
    resized = {(key, "finished") for key, server in servers.items() if server["status"] == "VERIFY_RESIZE"}
    _same("open migrations", {(move["instance_uuid"], move["status"]) for move in moves}, "resized servers", resized)
    _check_guests(cloud, servers, moves)
    _check_allocations(cloud, moves)
    _check_ports(cloud, servers)
    _check_images(cloud, servers)
    return servers


def _check_guests(cloud, servers, moves):
    guests = hosts.guests(*cloud.hosts.values())
    places = Counter((key, server[HOST]) for key, server in servers.items() if server[HOST])
    places += Counter((move["instance_uuid"], move["source_compute"]) for move in moves)
    _same("guests", Counter((guest["server"], guest["host"]) for guest in guests), "servers and migrations", places)
    for guest in guests:
        server = servers[guest["server"]]
        if server["status"] in RUNS:
            shown = RUNS[server["status"]], server["flavor"]["vcpus"], server["flavor"]["ram"]
            assert (guest["running"], guest["vcpus"], guest["memory_mb"]) == shown, f"{guest} is shown as {server}."
    disks = set(map(str, cloud.dir.glob("hosts/*/state/instances/[!.]*")))
    _same("disks", disks, "guests' disks", {guest["disks"] for guest in guests})


def _check_allocations(cloud, moves):
    """A server and its migration together hold, of each host, what the larger of its guests there needs."""
    server_of = {move["uuid"]: move["instance_uuid"] for move in moves}
    held, needed = Counter(), Counter()
    for name, provider_id in cloud.providers().items():
        allocations = cloud.admin.placement.read(f"/resource_providers/{provider_id}/allocations")["allocations"]
        for consumer_id, allocation in allocations.items():
            place = server_of.get(consumer_id, consumer_id), name
            held += {(*place, kind): allocation["resources"].get(kind, 0) for kind in ("VCPU", "MEMORY_MB")}
            assert place[0] in cloud.hosts[name].guests(), f"An allocation has no guest: {place}"
    for guest in hosts.guests(*cloud.hosts.values()):
        place = guest["server"], guest["host"]
        needed |= {(*place, "VCPU"): guest["vcpus"], (*place, "MEMORY_MB"): guest["memory_mb"]}
    _same("allocations", held, "guests", needed)


def _check_ports(cloud, servers):
    listed = cloud.admin.network.read("/v2.0/ports")["ports"]
    ports = Counter((port["device_id"], port["binding:host_id"] or None) for port in listed)
    owners = [server for server in servers.values() if server[HOST] or server["status"] == "SHELVED_OFFLOADED"]
    _same("ports", ports, "servers", Counter((server["id"], server[HOST]) for server in owners))


def _check_images(cloud, servers):
    images = _all(cloud.admin.image, "/v2/images", "images")
    empty = [image for image in images if image["status"] != "active"]
    assert not empty, f"Empty images have leaked: {empty}"
    shelves = Counter(image["instance_uuid"] for image in images if image["name"].endswith("-shelved"))
    shelved = Counter(key for key, server in servers.items() if server["status"].startswith("SHELVED"))
    _same("shelved images", shelves, "shelved servers", shelved)


def migrations(cloud):
    """With changes-since, those of deleted servers are listed too."""
    return _all(cloud.admin.compute, "/os-migrations?changes-since=2000", "migrations", marker="uuid")


def histories(cloud, server_ids):
    """Each server's instance actions."""
    return {
        key: _all(cloud.admin.compute, f"/servers/{key}/os-instance-actions", "instanceActions", marker="request_id")
        for key in server_ids
    }


def causes_of_failures(cloud, actions):
    """How often each cause is given, by its first sentence."""
    causes = Counter()
    for action in actions:
        if action["message"]:
            path = f"/servers/{action['instance_uuid']}/os-instance-actions/{action['request_id']}"
            (event,) = cloud.admin.compute.read(path)["instanceAction"]["events"]
            assert event["details"], f"It failed with no cause: {action}"
            causes[event["details"].partition(". ")[0].rstrip(".")] += 1
    return causes


def no_daemon_met_an_unexpected_error(cloud):
    logs = [cloud.log_file(config.stem) for config in (cloud.dir / "etc").glob("*.conf")]
    found = [log.name for log in logs if OUR_TRACEBACK.search(LIBRARYS_RETRY.sub(r"\1", log.read_text()))]
    assert not found, f"There are tracebacks in {found}."


def no_server_is_lost(history, servers):
    lost = history.created - history.deletes.keys() - servers.keys()
    assert not lost, f"Servers were lost: {lost}"
    undead = [key for key in servers if history.deletes.get(key)]
    assert not undead, f"Servers have outlived their deletes: {undead}"


def no_crash_caused_an_error(history):
    """A group may leave no host, and a host may lose its power. Nothing else that happened here is a failure."""
    wrong = {
        key: server["fault"]
        for key, server in history.errors.items()
        if key not in history.powered_off
        and not (server["name"] == "member" and server["fault"]["message"].startswith("No valid host"))
    }
    assert not wrong, f"Servers went to ERROR: {wrong}"


def groups_hold(cloud, servers, actions):
    """Members that were evacuated may have left the rest of an affinity group behind."""
    for group in cloud.admin.compute.read("/os-server-groups?all_projects=1")["server_groups"]:
        members = [key for key in group["members"] if servers[key][HOST]]
        if group["policy"] == "affinity":
            members = [key for key in members if not any(action["action"] == "evacuate" for action in actions[key])]
        seats = Counter(servers[key][HOST] for key in members)
        if group["policy"] == "affinity":
            assert len(seats) <= 1, f"{group} is split: {seats}"
        else:
            assert max(seats.values(), default=0) <= group["rules"].get("max_server_per_host", 1), f"{group}: {seats}"


def data_survives(cloud, history, servers, actions):
    """Returns how many writes were found."""
    copies, found = defaultdict(list), 0
    for guest in hosts.guests(*cloud.hosts.values()):
        copies[guest["server"]].append(Path(guest["disks"]).read_text())
    for image in _all(cloud.admin.image, "/v2/images", "images"):
        if image["name"].endswith("-shelved"):
            data = cloud.admin.image.get(f"/v2/images/{image['id']}/file", expect=200).text
            copies[image["instance_uuid"]].append(data)
    for key in servers:
        renewals = [_moment(action["updated_at"]) for action in actions[key] if action["action"] in NEW_DISKS]
        for line, written_at in history.written[key].items():
            if written_at > max(renewals, default=0):
                assert copies[key], f"{key} has lost its disk."
                assert all(line in copy for copy in copies[key]), f"{key} has lost {line!r} from its disk."
                found += 1
    return found


def _moment(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def _all(client, path, name, marker="id"):
    items, query = [], "limit=200"
    while True:
        items += (page := client.read(path, params=query)[name])
        if len(page) < 200:
            return items
        query = f"limit=200&marker={page[-1][marker]}"


def _same(name, these, other_name, those):
    assert these == those, f"Only among {name}: {these - those}. Only among {other_name}: {those - these}."
