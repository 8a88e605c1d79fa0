"""No statement on a hot path reads more rows than its work needs. MariaDB itself says how many each has read."""

import getpass

import pymysql
import pytest

from harness import until
from harness.cloud import NO_QUOTAS

pytestmark = pytest.mark.real

BYSTANDERS = 600
# Far more than any of the requests below needs, and fewer than are in any table that the bystanders fill.
MOST_ROWS = 400
WATCH = ["log_output = 'TABLE'", "long_query_time = 0", f"min_examined_row_limit = {MOST_ROWS}", "slow_query_log = 1"]
# Their work is to add up the guests of a cell's hosts.
DIGESTS = ("sum(guests.mark)", "sum(crc32(")


def watch(root):
    for setting in WATCH:
        root.execute(f"SET GLOBAL {setting}")
    # Only new connections have the settings.
    root.execute("SELECT id FROM information_schema.processlist WHERE db IS NOT NULL")
    for (connection_id,) in root.fetchall():
        root.execute(f"KILL {connection_id}")


def scans(root):
    root.execute("SELECT sql_text FROM mysql.slow_log")
    return [text for (text,) in root.fetchall() if not any(digest in text for digest in DIGESTS)]


def live_a_life(cloud, user):
    server_id = user.boot()["id"]
    user.act(server_id, "os-stop")
    user.wait_for(server_id, "SHUTOFF")
    for path in ("/servers", "/servers/detail?name=vm", "/limits", f"/servers/{server_id}/os-instance-actions"):
        user.compute.read(path)
    for whose in ("all_tenants=0", "all_tenants=1"):
        page = cloud.admin.servers(f"{whose}&limit=50")
        assert len(cloud.admin.servers(f"{whose}&limit=50&marker={page[-1]['id']}")) == 50
    user.delete(server_id)


def test_a_server_costs_the_same_among_many(start_cloud, monkeypatch):
    cloud = start_cloud("--distributed", "--hosts", 2, config=NO_QUOTAS)
    cloud.admin.compute.post("/servers", cloud.admin.server_body(min_count=BYSTANDERS, networks="none"), expect=202)
    until(lambda: not cloud.admin.servers("status=BUILD&limit=1"), interval=0.5)
    user = cloud.new_user()
    cloud.admin.compute.put(f"/os-quota-sets/{user.project_id}", {"quota_set": {"instances": 5}}, expect=200)
    # The scheduler has yet to see what became of its proposals for the bystanders.
    live_a_life(cloud, user)

    # A socket's path may have only 107 bytes.
    monkeypatch.chdir(cloud.dir / "data" / "mariadb" / "tables")
    with pymysql.connect(unix_socket="mariadb.sock", user=getpass.getuser(), autocommit=True) as connection:
        watch(root := connection.cursor())
        live_a_life(cloud, user)
        assert scans(root) == []

        cloud.admin.servers("all_tenants=1&sort_key=hostname&limit=1")
        until(lambda: ["ORDER BY servers.hostname" in text for text in scans(root)] == [True])
