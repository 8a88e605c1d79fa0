"""`wharfinger up --driver ironic`, with a cloud for each test."""

import contextlib
import shlex
import sqlite3

import pytest

from harness import free_ports, run_script, until
from tests.ironic.site import HOST, in_ironic, new_class, running_site
from tests.support.watching import refusal

pytestmark = pytest.mark.real

# Heartbeats set these.
HEARTBEATS = {"cells.heard_at", "hosts.seen_at", "control_services.heard_at", "control_services.topic"}


@contextlib.contextmanager
def written_tables(url):
    """Gives a function that returns the tables written since its last call, even with the values that they had."""
    with contextlib.closing(sqlite3.connect(url.partition(":///")[2], timeout=60, isolation_level=None)) as database:
        script = "CREATE TABLE seen (name);"
        listing = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        for (table,) in database.execute(listing).fetchall():
            names = [name for _, name, *_ in database.execute(f"PRAGMA table_info([{table}])")]
            columns = ", ".join(f"[{name}]" for name in names if f"{table}.{name}" not in HEARTBEATS)
            for number, event in enumerate(("INSERT", "DELETE", f"UPDATE OF {columns}")):
                script += f"CREATE TRIGGER {table}_{number} AFTER {event} ON [{table}] "
                script += f"BEGIN INSERT INTO seen VALUES ('{table}'); END;"
        database.executescript(f"BEGIN IMMEDIATE; {script} COMMIT;")
        yield lambda: {name for (name,) in database.execute("DELETE FROM seen RETURNING name").fetchall()}


@pytest.mark.slow
def test_a_cloud_is_ready_with_no_node_and_its_first_steps_work_as_printed(tmp_path):
    with running_site(tmp_path) as site:
        assert (site.cloud.host_states(), site.cloud.providers()) == ({"host1": "up"}, {})
        node_id = site.ironic.enrol("nobody", resource_class="baremetal")
        until(lambda: site.candidates("CUSTOM_BAREMETAL"))
        for line in site.cloud.output().replace("\\\n", "").splitlines():
            if line.startswith("  openstack "):
                site.cloud.openstack(*shlex.split(line)[1:])
        [server] = site.admin.servers()
        site.cloud.restart()
        site.admin.act(server["id"], "os-stop")
        site.admin.wait_for(server["id"], "SHUTOFF")
        assert site.ironic.node(node_id)["instance_uuid"] == server["id"]
        site.assert_consistent()


@pytest.mark.slow
def test_passes_over_a_thousand_nodes_write_nothing_while_nothing_changes(tmp_path):
    with running_site(tmp_path, "--hosts", 2) as site:
        cloud, resource_class = site.cloud, new_class()
        site.ironic.copy(site.ironic.enrol("host1", resource_class=in_ironic(resource_class)), 999)
        until(lambda: len(site.candidates(resource_class)) == 1000, interval=1)
        server_id = site.admin.boot(flavorRef=site.flavor_for(resource_class))["id"]
        site.let_hosts_list()
        api, cell = cloud.config("conductor")["api_database"], cloud.config("cell1")["database"]
        with written_tables(api["connection"]) as in_api, written_tables(cell["connection"]) as in_cell:
            since, logged = len(site.proxy.requests), len(cloud.logs())
            site.let_hosts_list(8)
            assert (in_api(), in_cell(), site.proxy.writes(since)) == (set(), set(), [])
            pages = [request.path for request in site.proxy.requests[since:] if "shard=host2" not in request.path]
            assert len(pages) <= 3 * (1 + sum("marker=" not in path for path in pages))
            assert "WARNING" not in cloud.logs()[logged:]
            site.admin.delete(server_id)
            until(lambda: "allocations" in in_api())
        site.assert_consistent()


@pytest.mark.slow
def test_of_two_hosts_that_list_a_node_one_stands_by_until_the_other_is_forced_down(tmp_path):
    with running_site(tmp_path, "--hosts", 2, options="shard = host1") as site:
        admin = site.admin
        resource_class, flavor, node_id = site.rack()
        server = admin.boot(flavorRef=flavor)
        server_id, owner = server["id"], server[HOST]
        [service] = admin.compute.read(f"/os-services?host={owner}")["services"]
        for forced_down in (True, False):
            admin.compute.put(f"/os-services/{service['id']}", {"forced_down": forced_down}, expect=200)
            until(lambda: admin.server(server_id)[HOST] != owner)
            since = len(site.proxy.requests)
            admin.act(server_id, "reboot", {"type": "HARD"})
            assert admin.wait_for(server_id, "ACTIVE")[HOST] != owner
            assert [request.body for request in site.proxy.writes(since)] == [{"target": "rebooting"}]
        assert site.cloud.allocations(server_id) == {node_id: {resource_class: 1}}
        site.clear()
        until(lambda: site.candidates(resource_class))
        assert admin.boot(flavorRef=flavor)[HOST] != owner
        site.assert_consistent()


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ((), "must be given together"),
        (("--ironic-url", "http://admin:secret@127.0.0.1:{}"), "Credentials go in local.conf"),
        (("--ironic-url", "http://127.0.0.1:{}"), "Nothing answers"),
    ],
)
def test_an_endpoint_that_cannot_work_is_refused(tmp_path, flags, complaint):
    with free_ports() as port:
        given = (flag.format(port) for flag in flags)
        said = refusal(run_script("wharfinger", "up", "--dir", tmp_path / "cloud", "--driver", "ironic", *given))
    assert complaint in said
    assert "secret" not in said
