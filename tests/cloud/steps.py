import contextlib

from oslo_config import cfg

from harness import until
from tests.api.helpers import LIVE
from tests.cloud import configs
from tests.cloud.consistency import host_of
from wharfinger.clients import neighbour


def client_of(kind, folder, options):
    """One of Wharfinger's clients of a neighbour, with these options."""
    (path := folder / "client.conf").write_text(configs.render(dict.fromkeys(neighbour.SERVICE_TYPES, options)))
    (conf := cfg.ConfigOpts())(["--config-file", str(path)])
    for section in neighbour.SERVICE_TYPES:
        neighbour.register(conf, section)
    return kind(conf)


def device(source, source_id=None, *, root=False, doomed=False, **fields):
    """An entry of block_device_mapping_v2."""
    place = {"destination_type": "volume", "boot_index": 0 if root else -1, "delete_on_termination": doomed}
    return {"source_type": source, **({"uuid": source_id} if source_id else {}), **place, **fields}


def on_volume(volume_id, *others):
    """The fields of a server that boots from the volume."""
    return {"imageRef": None, "block_device_mapping_v2": [device("volume", volume_id, root=True), *others]}


def refused(user, status, **fields):
    """The reason."""
    (fault,) = user.compute.post("/servers", user.server_body(**fields), expect=status).json().values()
    return fault["message"]


def do(user, server_id, action, body=None, then="ACTIVE", expect=202):
    user.act(server_id, action, body, expect)
    return user.wait_for(server_id, then)


def live_migrate(cloud, server_id):
    return do(cloud.admin, server_id, "os-migrateLive", LIVE)


def last_action(user, server_id):
    path = f"/servers/{server_id}/os-instance-actions"
    newest = user.compute.read(path)["instanceActions"][0]
    return user.compute.read(f"{path}/{newest['request_id']}")["instanceAction"]


@contextlib.contextmanager
def switched(hosts, switch):
    with contextlib.ExitStack() as stack:
        for host in hosts:
            stack.enter_context(host.switched(switch))
        yield


def other_hosts(cloud, server_id):
    own = host_of(cloud, server_id)
    return [host for name, host in cloud.hosts.items() if name != own]


@contextlib.contextmanager
def fenced(cloud, name):
    (service,) = cloud.admin.compute.read(f"/os-services?host={name}")["services"]
    path = f"/os-services/{service['id']}"
    try:
        with cloud.hosts[name].switched("off"):
            cloud.admin.compute.put(path, {"forced_down": True}, expect=200)
            yield
    finally:
        cloud.admin.compute.put(path, {"forced_down": False}, expect=200)
        until(lambda: cloud.host_states()[name] == "up")
