"""Limits that are in Keystone."""

import contextlib
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import free_ports, until
from harness.keypairs import public_key
from tests.api.helpers import add_image
from tests.simulator.api import transport
from tests.tenancy.keystone_limits import CONFIG, KeystoneLimits
from tests.tenancy.steps import add_group, ask, boot, set_quota, usage
from wharfinger.api.daemon import DAEMON
from wharfinger.api.quotas import limits_client
from wharfinger.common.config import loading
from wharfinger.common.errors import SetupError
from wharfinger.common.http.server import THREADS_PER_OWNER, serving
from wharfinger.common.service.daemon import listen_on

IGNORING = "unified_limits_resource_strategy = ignore\nunified_limits_resource_list = servers, class:DISK_GB\n"


@pytest.fixture(scope="module")
def port():
    with free_ports() as first:
        yield first


@pytest.fixture
def keystone(port, starts_simulator):
    keystone = KeystoneLimits()
    with transport.mounted(port, keystone.application):
        yield keystone


@pytest.fixture
def cloud(request, share_cloud, keystone, port):
    """Keystone is never called while a transaction holds the database."""

    def note_open_transaction():
        try:
            database.execute("BEGIN IMMEDIATE").execute("ROLLBACK")
        except sqlite3.OperationalError as error:
            locked.append(error)

    config = CONFIG.format(port=port) + getattr(request, "param", "") + "[DEFAULT]\nreclaim_instance_interval = 3600\n"
    cloud, locked = share_cloud("--hosts", 2, config=config), []
    path = cloud.config("conductor")["api_database"]["connection"].removeprefix("sqlite:///")
    with contextlib.closing(sqlite3.connect(path, timeout=0)) as database:
        keystone.on_request = note_open_transaction
        yield cloud
    assert not locked
    assert "Traceback" not in cloud.logs()


def refusal(reply):
    assert reply.status_code == 403, reply.text
    return reply.json()["forbidden"]["message"]


def test_a_projects_limit_overrides_the_registered_one_at_once(cloud, keystone, user):
    assert "0 of 0 instances" in refusal(ask(user))
    keystone.registered["servers"] = 2
    ask(user, max_count=5)
    assert len(user.servers()) == 2
    keystone.by_project[user.project_id] = {"servers": 3}
    ask(user, max_count=5)
    assert "3 of 3 instances" in refusal(ask(user))
    keystone.by_project[user.project_id] = {"servers": -1}
    boot(user)


@pytest.mark.only_simulated
def test_a_class_counts_from_acceptance_until_the_delete_whatever_the_hosts_do(cloud, keystone, user):
    keystone.registered |= {"servers": 9, "class:DISK_GB": 2}
    with cloud.cut_off("scheduler"):
        server_ids = [user.create() for _ in range(2)]
        assert "Requested 1, but already used 2 of 2 class:DISK_GB" in refusal(ask(user))
    user.wait_for(server_ids[0], "ACTIVE")
    with cloud.hosts["host1"].switched("fail/destroy"), cloud.hosts["host2"].switched("fail/destroy"):
        user.act(server_ids[0], "forceDelete")
        until(lambda: len(user.servers()) == 1)
        assert cloud.allocations(server_ids[0])
        boot(user)


@pytest.mark.only_simulated
def test_a_custom_class_of_a_flavor_or_an_image_is_limited(cloud, keystone, user):
    keystone.registered |= {"servers": 9, "class:CUSTOM_LICENCE": 3}
    flavor = {"flavor": {"name": "licensed", "id": "licensed", "vcpus": 4, "ram": 64, "disk": 1}}
    cloud.admin.compute.post("/flavors", flavor, expect=200)
    specs = {"resources:CUSTOM_LICENCE": "1", "resources:VCPU": "0"}
    cloud.admin.compute.post("/flavors/licensed/os-extra_specs", {"extra_specs": specs}, expect=200)
    with cloud.cut_off("scheduler"):
        server_ids = [user.create(flavorRef="licensed")]
        server_ids += [user.create(imageRef=add_image(user, **{"resources:CUSTOM_LICENCE": "2"}))]
        assert "3 of 3 class:CUSTOM_LICENCE" in refusal(ask(user, flavorRef="licensed"))
        assert usage(user) == {"instances": 2, "cores": 1, "ram": 576}
    for server_id in server_ids:
        user.wait_for(server_id, "ERROR")
    assert usage(user) == {"instances": 2}


@pytest.mark.parametrize(("verdict", "ram"), [("confirmResize", 512), ("revertResize", 2048)])
@pytest.mark.only_simulated
def test_a_resize_holds_the_larger_flavor_until_its_verdict(cloud, keystone, user, verdict, ram):
    keystone.registered |= {"servers": 9, "class:MEMORY_MB": 2047}
    flavor = {"flavor": {"name": verdict, "id": verdict, "vcpus": 1, "ram": 512, "disk": 20}}
    cloud.admin.compute.post("/flavors", flavor, expect=200)
    server_id = boot(user)["id"]
    assert "Requested 1536" in refusal(user.act(server_id, "resize", {"flavorRef": "2"}, expect=None))
    keystone.registered["class:MEMORY_MB"] = 2048
    with cloud.cut_off("scheduler"):
        user.act(server_id, "resize", {"flavorRef": "2"})
        assert usage(user)["ram"] == 2048
    user.wait_for(server_id, "VERIFY_RESIZE")
    user.act(server_id, "confirmResize", expect=204)
    user.wait_for(server_id, "ACTIVE")
    user.act(server_id, "resize", {"flavorRef": verdict})
    user.wait_for(server_id, "VERIFY_RESIZE")
    assert "2048 of 2048 class:MEMORY_MB" in refusal(ask(user))
    assert user.act(server_id, verdict, expect=None).ok
    user.wait_for(server_id, "ACTIVE")
    assert usage(user)["ram"] == ram


@pytest.mark.parametrize("action", ["unshelve", "restore"])
@pytest.mark.only_simulated
def test_an_offloaded_or_soft_deleted_server_frees_its_classes_and_needs_them_again(cloud, keystone, user, action):
    keystone.registered |= {"servers": 9, "class:VCPU": 1}
    server_id = boot(user)["id"]
    if action == "unshelve":
        user.act(server_id, "shelve")
    else:
        user.compute.delete(f"/servers/{server_id}", expect=204)
    until(lambda: "cores" not in usage(user) and not cloud.admin.server(server_id)["OS-EXT-STS:task_state"])
    boot(user)
    assert "1 of 1 class:VCPU" in refusal(user.act(server_id, action, expect=None))
    keystone.registered["class:VCPU"] = 2
    with cloud.cut_off("scheduler"):
        user.act(server_id, action)
        assert "2 of 2 class:VCPU" in refusal(ask(user))


def test_only_the_registered_limits_of_the_other_resources_apply(cloud, keystone, user):
    names = "server_metadata_items", "server_key_pairs", "server_groups", "server_group_members"
    keystone.registered |= {"servers": 9, **dict.fromkeys(names, 1)}
    keystone.by_project[user.project_id] = dict.fromkeys(names, 5)
    hints = {"group": add_group(user, "affinity")}
    server_id = boot(user, hints, metadata={"a": "1"})["id"]
    user.compute.post("/os-keypairs", {"keypair": {"name": "one", "public_key": public_key()}}, expect=201)
    rebuild = {"rebuild": {"imageRef": user.image_id, "metadata": {"a": "1", "b": "2"}}}
    for path, body, words in [
        (f"/servers/{server_id}/metadata", {"metadata": {"b": "2"}}, "metadata items exceeds 1"),
        (f"/servers/{server_id}/action", rebuild, "metadata items exceeds 1"),
        ("/os-keypairs", {"keypair": {"name": "two", "public_key": public_key()}}, "too many key pairs"),
        ("/os-server-groups", {"server_group": {"name": "g", "policy": "affinity"}}, "too many server groups"),
    ]:
        assert words in refusal(user.compute.post(path, body))
    assert "too many servers in group" in refusal(ask(user, hints))
    of_image = user.compute.post(f"/images/{add_image(user)}/metadata", {"metadata": {"a": "", "b": ""}}, version="2.1")
    assert "metadata items exceeds 1" in refusal(of_image)


@pytest.mark.parametrize("cloud", [IGNORING], indirect=True)
def test_with_the_ignore_strategy_every_unlisted_resource_needs_a_limit(cloud, keystone, user):
    assert refusal(ask(user)).startswith("Quota exceeded for class:VCPU, class:MEMORY_MB:")
    keystone.registered |= {"class:VCPU": 9, "class:MEMORY_MB": -1}
    boot(user)
    assert "exceeds 0" in refusal(ask(user, metadata={"a": "1"}))
    keystone.registered["servers"] = 0
    assert "of 0 instances" in refusal(ask(user))


def test_the_quota_routes_show_keystones_limits_and_store_nothing(cloud, keystone, user):
    keystone.registered |= {"servers": 4, "class:VCPU": 8, "server_groups": 3}
    keystone.by_project[user.project_id] = {"servers": 5}
    boot(user)
    admin, path = cloud.admin.compute, f"/os-quota-sets/{user.project_id}"
    missing = dict.fromkeys(["ram", "metadata_items", "key_pairs", "server_group_members"], 0)
    defaults = {"instances": 4, "cores": 8, "server_groups": 3, **missing}
    own = defaults | {"instances": 5}
    assert set_quota(cloud, user, instances=0).json()["quota_set"] == own
    changed = admin.put("/os-quota-class-sets/default", {"quota_class_set": {"cores": 1}}, expect=200)
    assert changed.json()["quota_class_set"] == defaults
    admin.delete(path, expect=202)
    assert admin.read(f"{path}?user_id={user.id}")["quota_set"] == {"id": user.project_id, **own}
    assert admin.read(f"{path}/defaults")["quota_set"] == {"id": user.project_id, **defaults}
    assert admin.get(path, version="2.35").json()["quota_set"]["floating_ips"] == -1
    assert usage(user) == usage(user, own=True) == {"instances": 1, "cores": 1, "ram": 512}
    shown = user.compute.read("/limits")["limits"]["absolute"]
    assert [shown[key] for key in ("maxTotalInstances", "maxTotalCores", "totalRAMUsed")] == [5, 8, 512]


@pytest.mark.parametrize("status", [403, 500])
def test_without_keystones_limits_only_requests_that_take_quota_wait(cloud, keystone, user, status):
    keystone.registered["servers"] = 9
    server_id = boot(user, metadata={"a": "1"})["id"]
    keystone.status = status
    assert (ask(user).status_code, len(user.servers())) == (503, 1)
    user.compute.delete(f"/servers/{server_id}/metadata/a", expect=204)
    user.act(server_id, "os-stop")
    user.wait_for(server_id, "SHUTOFF")
    user.act(server_id, "forceDelete")


@pytest.mark.process
@pytest.mark.slow
def test_a_keystone_that_hangs_leaves_threads_for_the_requests_that_take_no_quota(start_cloud):
    keystone, answering = KeystoneLimits(), threading.Event()
    keystone.registered["servers"], keystone.on_request = 1, answering.wait
    with (
        listen_on("127.0.0.1", 0) as listener,
        serving(keystone.application, listener),
        ThreadPoolExecutor(THREADS_PER_OWNER) as pool,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(answering.set)
        answering.set()
        config = CONFIG.format(port=listener.getsockname()[1]).replace("[quota]", "timeout = 3600\n[quota]")
        user = start_cloud("--hosts", 1, config=f"{config}[api]\nmax_changes = 1\n").demo
        server_id = boot(user)["id"]
        answering.clear()
        waiting = [pool.submit(user.compute.get, "/limits") for _ in range(THREADS_PER_OWNER)]
        until(lambda: any(each.done() for each in waiting))
        # The project is past the base rate, so this asks for its limit too.
        user.act(server_id, "os-stop")
        user.wait_for(server_id, "SHUTOFF")
        assert not all(each.done() for each in waiting)
        answering.set()
        assert {each.result().status_code for each in waiting} == {200, 503}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("endpoint_id = ours", "", "endpoint_id, endpoint_service_type or endpoint_service_name must be set"),
        ("instances = 1", "unified_limits_resource_list = servers, cores", "unified_limits_resource_list.*cores"),
        ("instances = 1", "unified_limits_resource_list = class:vcpu", "unified_limits_resource_list.*class:vcpu"),
    ],
)
def test_a_mistake_in_the_options_is_refused_at_the_start(tmp_path, old, new, words):
    (path := tmp_path / "api.conf").write_text(CONFIG.format(port=1).replace(old, new))
    with pytest.raises(SetupError, match=words):
        limits_client(loading.load("wharfinger-api", ["--config-file", str(path)], DAEMON.register))
