"""Reading the stored notifications, and making a cloud send every kind."""

import contextlib

from harness import until
from tests.simulator.users import FLAVORS
from wharfinger.apidb.notifications.outbox import NOTIFICATIONS
from wharfinger.apidb.servers import commands
from wharfinger.common.model import Image

ON = "[notifications]\nenabled = true\n"
BOTH = f"{ON}notification_format = both\n"
# Each request of a server's life, with its versioned events.
LIFE = [
    (commands.Stop, "power_off.start power_off.end"),
    (commands.Start, "power_on.start power_on.end"),
    (commands.AttachVolume, "volume_attach.start volume_attach.end"),
    (commands.DetachVolume, "volume_detach.start volume_detach.end"),
    (commands.AttachInterface, "interface_attach.start interface_attach.end"),
    (
        commands.Resize,
        "resize_prep.start resize.start resize_prep.end resize_finish.start exists resize.end resize_finish.end",
    ),
    (commands.CONFIRM, "resize_confirm.start resize_confirm.end"),
    (
        commands.LiveMigrate,
        "live_migration_pre.start live_migration_pre.end live_migration_post.start live_migration_post_dest.start "
        "live_migration_post_dest.end live_migration_post.end",
    ),
    (commands.Rebuild, "rebuild.start rebuild_scheduled exists exists rebuild.end"),
    (commands.Rescue, "rescue.start exists rescue.end"),
    (commands.Unrescue, "unrescue.start unrescue.end"),
    (commands.TriggerCrashDump, "trigger_crash_dump.start trigger_crash_dump.end"),
    (commands.Snapshot, "snapshot.start snapshot.end"),
    (commands.Backup, "snapshot.start snapshot.end"),
    (commands.Shelve, "shelve.start shelve_offload.start exists shelve.end shelve_offload.end"),
    (commands.Unshelve, "unshelve.start exists unshelve.end"),
    (commands.Delete, "delete.start shutdown.start shutdown.end delete.end"),
]
OPTIONS = {"resize": {"flavor": FLAVORS[1]}, "rebuild": {"image": Image(id="y")}}


def stored(database, *, versioned=None):
    """Those of one format, or of both, in the order in which they would be sent."""
    found = database.read(lambda db: NOTIFICATIONS.read(db, NOTIFICATIONS.select.order_by("number")))
    return [item for item in found if versioned in (None, item.is_versioned)]


def sent(cloud, prefix="", *, versioned=True):
    """The same for a cloud with an API, and for the events whose names begin like this."""
    with contextlib.closing(cloud.api_database()) as database:
        return [item for item in stored(database, versioned=versioned) if item.event.startswith(prefix)]


def data(notification):
    return notification.payload["nova_object.data"]


def live_a_life(sim):
    server_id = sim.boot(new_ports=1)
    for kind, _ in LIFE:
        if kind is commands.CONFIRM:
            assert sim.users.say(server_id, kind)
        else:
            assert sim.users.ask(server_id, kind, **OPTIONS.get(kind.kind, {}))
        sim.at_rest(server_id)
    return server_id


def service_of(cloud, host):
    return f"/os-services/{cloud.admin.compute.read(f'/os-services?host={host}')['services'][0]['id']}"


def change_services(cloud):
    compute, path = cloud.admin.compute, service_of(cloud, "host2")
    compute.put(path, {"status": "disabled", "disabled_reason": "A fan is broken."}, expect=200)
    for _ in range(2):
        compute.put(path, {"forced_down": True}, expect=200)
    compute.delete(path, expect=204)


def change_aggregates(cloud):
    compute = cloud.admin.compute
    made = compute.post("/os-aggregates", {"aggregate": {"name": "rack"}}, expect=200).json()["aggregate"]
    path = f"/os-aggregates/{made['id']}"
    compute.put(path, {"aggregate": {"name": "row"}}, expect=200)
    compute.post(f"{path}/action", {"set_metadata": {"metadata": {"ssd": "yes"}}}, expect=200)
    compute.post(f"{path}/action", {"add_host": {"host": "host1"}}, expect=200)
    compute.delete(path, expect=400)
    compute.post(f"{path}/action", {"remove_host": {"host": "host1"}}, expect=200)
    compute.delete(path, expect=200)


def cache_image(cloud):
    """This needs a cloud of real threads."""
    compute = cloud.admin.compute
    made = compute.post("/os-aggregates", {"aggregate": {"name": "all"}}, expect=200).json()["aggregate"]
    path = f"/os-aggregates/{made['id']}"
    for host in cloud.hosts:
        compute.post(f"{path}/action", {"add_host": {"host": host}}, expect=200)
    compute.post(f"{path}/images", {"cache": [{"id": cloud.admin.image_id}]}, expect=202)
    until(lambda: sent(cloud, "aggregate.cache_images.end"))


def change_flavors(cloud):
    compute = cloud.admin.compute
    flavor = {"id": "f", "name": "own", "vcpus": 1, "ram": 64, "disk": 1, "os-flavor-access:is_public": False}
    compute.post("/flavors", {"flavor": flavor}, expect=200)
    compute.post("/flavors", {"flavor": flavor}, expect=409)
    compute.post("/flavors/f/os-extra_specs", {"extra_specs": {"a": "b"}}, expect=200)
    compute.post("/flavors/f/action", {"addTenantAccess": {"tenant": cloud.demo.project_id}}, expect=200)
    compute.delete("/flavors/f", expect=202)


def change_keypairs(cloud):
    compute = cloud.demo.compute
    made = compute.post("/os-keypairs", {"keypair": {"name": "new"}}, version="2.2", expect=201).json()["keypair"]
    compute.post("/os-keypairs", {"keypair": {"name": "old", "public_key": made["public_key"]}}, expect=201)
    compute.delete("/os-keypairs/new", expect=204)
    return made


def change_groups(cloud):
    compute = cloud.demo.compute
    wanted = {"name": "apart", "policy": "anti-affinity", "rules": {"max_server_per_host": 2}}
    group = compute.post("/os-server-groups", {"server_group": wanted}, expect=200).json()["server_group"]
    body = cloud.demo.server_body() | {"os:scheduler_hints": {"group": group["id"]}}
    server_id = compute.post("/servers", body, expect=202).json()["server"]["id"]
    cloud.demo.wait_for(server_id, "ACTIVE")
    compute.delete(f"/os-server-groups/{group['id']}", expect=204)
    return server_id


def edit_server(cloud, server_id):
    compute, path = cloud.demo.compute, f"/servers/{server_id}"
    compute.put(path, {"server": {"name": "renamed"}}, expect=200)
    compute.put(f"{path}/tags/web", expect=201)
    cloud.demo.act(server_id, "lock", {"locked_reason": "Keep it."})
    compute.put(path, {"server": {"name": "refused"}}, expect=409)
    cloud.demo.act(server_id, "unlock")
