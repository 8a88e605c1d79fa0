"""Asking for moves, as an admin, and watching them."""

from harness import until
from tests.scenarios import steps
from tests.scenarios.steps import TINY

# The action that each type of migration is recorded under.
ACTIONS = {"resize": "resize", "migration": "migrate", "live-migration": "live-migration", "evacuation": "evacuate"}
AT_REST = ("finished", "confirmed", "reverted", "completed", "done", "cancelled", "error")


# Asking.


def act(cloud, server_id, action, body, version, expect=202):
    return cloud.admin.compute.post(f"/servers/{server_id}/action", {action: body}, version=version, expect=expect)


def resize(cloud, server_id, flavor_id="2", expect=202):
    return cloud.admin.act(server_id, "resize", {"flavorRef": flavor_id}, expect=expect)


def migrate(cloud, server_id, host=None, expect=202):
    return cloud.admin.act(server_id, "migrate", host and {"host": host}, expect=expect)


def live_migrate(cloud, server_id, host=None):
    cloud.admin.act(server_id, "os-migrateLive", {"host": host, "block_migration": "auto"})


def evacuate(cloud, server_id, host=None, *, version="2.94", expect=200):
    """In the last version in which a server arrives running, unless told otherwise."""
    return act(cloud, server_id, "evacuate", {"host": host} if host else {}, version, expect)


def shelve(cloud, server_id):
    cloud.admin.act(server_id, "shelve")
    return cloud.admin.wait_for(server_id, "SHELVED_OFFLOADED")


def unshelve(cloud, server_id, host=None):
    cloud.admin.act(server_id, "unshelve", host and {"host": host})


def begin_held(cloud, server_id, move, host, step):
    """Bring a move to a step that its destination holds, until hold/STEP is cleared. A retry may go to any host."""
    cloud.hosts[host].set(f"hold/{step}")
    with steps.only_enabled(cloud, host):
        move(cloud, server_id)
        until(lambda: host in steps.guests_of(cloud, server_id))


def begin_held_copy(cloud, server_id, host):
    """Bring a live migration to the middle of its copy, until the source's hold/live is cleared."""
    cloud.hosts[steps.host_of(cloud, server_id)].set("hold/live")
    live_migrate(cloud, server_id, host)
    until(lambda: latest(cloud, server_id)["status"] == "running")


def path_of_latest(cloud, server_id):
    return f"/servers/{server_id}/migrations/{latest(cloud, server_id)['id']}"


# Watching.


def latest(cloud, server_id):
    """The record of the server's last move."""
    listed = cloud.admin.compute.read(f"/os-migrations?instance_uuid={server_id}")["migrations"]
    return max(listed, key=lambda migration: migration["id"])


def wait_for_rest(cloud, server_id):
    return until(lambda: (migration := latest(cloud, server_id))["status"] in AT_REST and migration)


def wait_for_failure(cloud, server_id):
    """The cause that the server's events give, once its last move has ended in error."""
    migration = wait_for_rest(cloud, server_id)
    assert migration["status"] == "error"
    return steps.cause_of_failure(cloud.admin, server_id, ACTIONS[migration["migration_type"]])


def why_no_host(cloud, server_id, move):
    """Ask for a move that no host suits. A cold move is refused in the reply, and any other fails later."""
    if move in (resize, migrate):
        return move(cloud, server_id, expect=400).json()["badRequest"]["message"]
    move(cloud, server_id)
    return wait_for_failure(cloud, server_id)


def wait_for_verdict(cloud, server_id, *, source, resources=TINY, old_resources=TINY):
    """The host that a cold move has reached. The server holds that, and the migration the source."""
    migration = wait_for_rest(cloud, server_id)
    assert migration["status"] == "finished"
    host = cloud.admin.wait_for(server_id, "VERIFY_RESIZE")["OS-EXT-SRV-ATTR:host"]
    assert (migration["source_compute"], migration["dest_compute"]) == (source, host)
    assert cloud.allocations(server_id) == {host: resources}
    until(lambda: cloud.allocations(migration["uuid"]) == ({source: old_resources} if old_resources else {}))
    return host


def wait_for_arrival(cloud, server_id):
    """The host on which any kind of move ends, a cold one being confirmed."""
    migration = wait_for_rest(cloud, server_id)
    assert migration["status"] in ("finished", "completed", "done")
    if migration["status"] == "finished":
        cloud.admin.act(server_id, "confirmResize", expect=204)
    return cloud.admin.wait_for(server_id, "ACTIVE")["OS-EXT-SRV-ATTR:host"]


def wait_until_only(cloud, **held):
    """These hosts hold so much, for whichever consumers, and the others nothing."""

    def as_said():
        assert {host: used for host in cloud.hosts if (used := steps.usage(cloud, host))} == held
        return True

    until(as_said)


def one_guest_runs_at_most(cloud, server_id):
    """A context. The hosts are not read at one instant, so only what two readings agree on counts."""

    def running():
        return {host for host, runs in steps.guests_of(cloud, server_id).items() if runs}

    def check():
        assert len(running() & running()) <= 1

    return steps.throughout(check)
