"""Passwords and keys are changed on a running cloud, in the manual's steps."""

import contextlib
import dataclasses
import sys

import pytest

from harness import run_script, until
from harness.cloud import require_backends
from harness.site import Site
from tests.guests.helpers import metadata_service, signed
from tests.support.watching import refusal
from wharfinger.common.db.database import Database
from wharfinger.standalone.plan import ADMINISTRATOR

pytestmark = [pytest.mark.real, pytest.mark.slow]

NEW_KEY = "f" * 64


def test_a_build_in_progress_outlasts_a_change_of_every_kind(tmp_path):
    require_backends()
    with contextlib.ExitStack() as stack:
        site = Site(tmp_path, stack)
        cloud, plan = site.cloud, site.plan
        second = dataclasses.replace(plan.bus_accounts["conductor-cell1"], user="second", password="second-password")
        plan.bus_accounts["second"] = second
        stack.enter_context(site.backends())
        site.set_up_databases()
        site.start("services", sys.executable, "-P", "-m", "wharfinger.standalone.services")
        daemons = {kind: site.start(kind) for kind in ("api", "conductor", "scheduler", "cell", "compute", "metadata")}
        until(lambda: all("has started" in site.log(name) for name in (*daemons, "services")))
        until(lambda: cloud.host_states() == {"host1": "up"})
        flavor = {"id": "1", "name": "m1.tiny", "vcpus": 1, "ram": 512, "disk": 1}
        cloud.admin.compute.post("/flavors", {"flavor": flavor}, expect=200)

        def restart(kind, old, new):
            path = cloud.config_file(kind)
            assert old in path.read_text()
            path.write_text(path.read_text().replace(old, new))
            daemons[kind].terminate()
            daemons[kind].wait()
            cloud.log_file(kind).unlink()
            daemons[kind] = site.start(kind)
            until(lambda: "has started" in site.log(kind))

        def sql(*statements):
            with contextlib.closing(Database(plan.database_url(ADMINISTRATOR))) as database:
                database.read(lambda connection: [connection.exec_driver_sql(one) for one in statements])

        with cloud.hosts["host1"].switched("hold/spawn"):
            server = cloud.admin.compute.post("/servers", cloud.admin.server_body(), expect=202).json()["server"]
            until(
                lambda: (
                    cloud.admin.compute.read(f"/servers/{server['id']}")["server"]["OS-EXT-STS:task_state"]
                    == "spawning"
                )
            )

            key = site.folder.encryption_key()
            for old, new in (key, f"{key},{NEW_KEY}"), (f"{key},{NEW_KEY}", f"{NEW_KEY},{key}"):
                for kind in ("api", "conductor"):
                    restart(kind, old, new)
            site.manage("conductor", "db", "sync")
            for kind in ("api", "conductor"):
                restart(kind, f",{key}", "")

            password = plan.database_accounts["conductor"].password
            sql(f"GRANT ALL ON api.* TO second IDENTIFIED BY '{password}'")
            restart("conductor", "pymysql://conductor:", "pymysql://second:")
            sql("DROP USER conductor@'127.0.0.1'")

            update = "wharfinger", "cell", "update", "cell1", *site.arguments("conductor")
            wrong = plan.bus_url("second").replace("second-password", "mistaken")
            assert "refuses the user second" in refusal(run_script(*update, input=wrong))
            assert run_script(*update, input=plan.bus_url("second")).returncode == 0
            assert "//second:***@" in run_script("wharfinger", "cell", "list", *site.arguments("conductor")).stdout
        server = cloud.admin.wait_for(server["id"], "ACTIVE")

        secret = cloud.config("metadata")["neutron"]["metadata_proxy_shared_secret"]
        restart("metadata", secret, f"newer\nmetadata_proxy_old_shared_secret = {secret}")
        for used, status in (secret, 200), ("newer", 200), ("other", 403):
            headers = signed(used, server["id"], server["tenant_id"])
            metadata_service(cloud).get("/openstack", headers=headers, expect=status)
        cloud.admin.delete(server["id"])
