"""Usage reports, and that retention changes nothing in them."""

import contextlib
import dataclasses
import datetime
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from harness import until
from tests.api.helpers import NO_SUCH_ID, pages, refusal
from wharfinger.apidb import all_tables, retention
from wharfinger.apidb.schema.tables import servers
from wharfinger.common.config import loading
from wharfinger.conductor import options
from wharfinger.conductor.retention import Retention

PATH = "/os-simple-tenant-usage"
EVER = "start=2000-01-01T00:00:00&end=2999-01-01 00:00:00.0"
HOUR = datetime.timedelta(hours=1)


def now():
    return datetime.datetime.now(datetime.UTC).replace(tzinfo=None)


def report(user, query=EVER, **options):
    return user.compute.read(f"{PATH}/{user.project_id}?{query}", **options)["tenant_usage"]


@pytest.fixture
def database(cloud):
    with contextlib.closing(cloud.api_database()) as database:
        yield database


@pytest.fixture
def tidy(cloud, database):
    """`tidy(days)` is a conductor's retention, with the cloud's own settings, that many days from now."""
    conf = loading.load("test", ["--config-file", str(cloud.config_file("conductor"))], options.register)

    def tidy(days, ticks=1, **changes):
        tidying = Retention(database, dataclasses.replace(options.load_settings(conf), **changes))
        for _ in range(ticks):
            tidying.tick(time.time() + days * options.DAY_SECONDS)

    return tidy


def deleted(cloud, user):
    return cloud.admin.servers(f"deleted=1&all_tenants=1&project_id={user.project_id}")


def test_each_hour_counts_at_the_flavor_that_the_server_then_had(user):
    server_id = user.boot(name="grown")["id"]
    before_resize = now()
    user.act(server_id, "resize", {"flavorRef": "2"})
    user.wait_for(server_id, "VERIFY_RESIZE")
    after_resize = now()
    user.act(server_id, "confirmResize", expect=204)
    user.wait_for(server_id, "ACTIVE")
    assert report(user)["server_usages"][0]["state"] == "active"
    user.delete(server_id)

    whole = report(user)
    (server,) = whole["server_usages"]
    assert (server["name"], server["state"], server["flavor"]) == ("grown", "terminated", "m1.small")
    started, ended = (datetime.datetime.fromisoformat(server[key]) for key in ("started_at", "ended_at"))
    assert started < before_resize < after_resize < ended
    assert whole["total_hours"] == server["hours"] == pytest.approx((ended - started) / HOUR, rel=1e-2)
    assert 512 < whole["total_memory_mb_usage"] / whole["total_hours"] < 2048
    for period, hours, memory, disk in [
        (f"start=2000-01-01T00:00:00&end={before_resize.isoformat()}", (before_resize - started) / HOUR, 512, 1),
        (f"start={after_resize.isoformat()}", (ended - after_resize) / HOUR, 2048, 20),
    ]:
        totals = [report(user, period)[f"total_{name}_usage"] for name in ("vcpus", "memory_mb", "local_gb")]
        assert totals == pytest.approx([hours, memory * hours, disk * hours], rel=1e-2)
    assert report(user, f"start={now().isoformat()}&end=2999-01-01T00:00:00") == {}


def test_pages_and_who_may_read_them(cloud, user):
    server_ids = sorted(user.boot(networks="none")["id"] for _ in range(3))
    listed = pages(user.compute, f"{PATH}/{user.project_id}?{EVER}&limit=2", "tenant_usage")
    assert [[item["instance_id"] for item in page["server_usages"]] for page in listed] == [
        server_ids[:2],
        server_ids[2:],
    ]
    assert len(report(user, f"{EVER}&limit=2", version="2.39")["server_usages"]) == 3
    for query, detailed in (("", False), ("detailed=1", True), ("detailed=True", True)):
        usages = cloud.admin.compute.read(f"{PATH}?{query}")["tenant_usages"]
        assert [("server_usages" in item) for item in usages if item["tenant_id"] == user.project_id] == [detailed]

    refusal(user.compute.get(PATH), 403)
    refusal(cloud.demo.compute.get(f"{PATH}/{user.project_id}"), 403)
    refusal(cloud.demo.compute.get(f"{PATH}/{cloud.demo.project_id}?marker={server_ids[0]}"), 400)
    for query in ("start=soon", "start=2021-01-01T00:00:00&end=2020-01-01T00:00:00", f"marker={NO_SUCH_ID}", "x=1"):
        refusal(cloud.admin.compute.get(f"{PATH}?{query}"), 400)
    assert report(user, "start=0001-01-01T00:00:00%2B23:00&end=9999-12-31T23:59:59-23:00")["total_hours"] > 0
    assert report(user, "start=2998-01-01T00:00:00&end=2999-01-01T00:00:00") == {}


@pytest.mark.process
def test_reports_are_the_same_before_and_after_a_purge(cloud, user, tidy, monkeypatch):
    living, *doomed = [user.boot()["id"] for _ in range(6)]
    user.act(doomed[0], "resize", {"flavorRef": "2"})
    user.wait_for(doomed[0], "VERIFY_RESIZE")
    user.delete(*doomed)
    cloud.assert_consistent()
    period = f"start=2000-01-01T00:00:00&end={now().isoformat()}"

    def reports():
        everyone = cloud.admin.compute.read(f"{PATH}?{period}&detailed=1")["tenant_usages"]
        own = list(pages(user.compute, f"{PATH}/{user.project_id}?{period}&limit=4", "tenant_usage"))
        for server in (server for usage in everyone + own for server in usage["server_usages"]):
            if not server["ended_at"]:
                del server["uptime"]
        return everyone, own

    before = reports()
    assert [len(page["server_usages"]) for page in before[1]] == [4, 2]
    tidy(29)
    assert len(deleted(cloud, user)) == 5

    everyones = len(cloud.admin.servers("deleted=1&all_tenants=1"))
    with monkeypatch.context() as small:
        small.setattr(retention, "BATCH", 2)
        tidy(31)
    assert len(cloud.admin.servers("deleted=1&all_tenants=1")) == everyones - 2
    assert reports() == before

    with ThreadPoolExecutor(3) as conductors:
        list(conductors.map(lambda _: tidy(31, ticks=5), range(3)))
    until(lambda: tidy(31) or not deleted(cloud, user))
    assert reports() == before
    refusal(cloud.admin.compute.get(f"/servers/{doomed[0]}/os-instance-actions"), 404)
    assert cloud.admin.compute.read(f"/os-migrations?instance_uuid={doomed[0]}")["migrations"] == []

    history = f"/servers/{living}/os-instance-actions"
    assert user.compute.read(history)["instanceActions"]
    until(lambda: tidy(181) or not user.compute.read(history)["instanceActions"])
    assert reports() == before
    until(lambda: tidy(400, keep_usage=365 * options.DAY_SECONDS) or len(report(user)["server_usages"]) == 1)
    user.act(living, "os-stop")
    user.wait_for(living, "SHUTOFF")


def test_retention_knows_every_table_that_refers_to_a_server():
    """A new one must either hold its server back or go with it: see retention.SERVERS."""
    tables = [table for metadata in all_tables.METADATA for table in metadata.tables.values()]
    referring = {table.name for table in tables if any(key.references(servers) for key in table.foreign_keys)}
    holding = {name for name in referring if f"{name}.server_id" in str(sa.or_(*retention.SERVERS.needed))}
    cascading = {table.name for table in tables if any(key.ondelete == "CASCADE" for key in table.foreign_keys)}
    assert referring - holding - cascading == {table.name for table in retention.SERVER_CHILD_TABLES}
