from harness import until
from tests.api.helpers import HOST, LIVE, NO_SUCH_ID, actions, pages, refusal

FORCE = {"force_complete": None}


def test_migrations_are_listed_newest_first_filtered_and_in_pages(cloud):
    admin = cloud.new_user("admin")
    server_id, other_id = (admin.boot(host="host1")["id"] for _ in range(2))
    admin.act(server_id, "os-migrateLive", LIVE)
    admin.wait_for(server_id, "ACTIVE")
    admin.act(other_id, "resize", {"flavorRef": "2"})
    admin.wait_for(other_id, "VERIFY_RESIZE")
    admin.act(server_id, "migrate")
    admin.wait_for(server_id, "VERIFY_RESIZE")
    path = f"/os-migrations?project_id={admin.project_id}"

    def types(query):
        return [migration["migration_type"] for migration in admin.compute.read(f"{path}&{query}")["migrations"]]

    cold, resize, live = admin.compute.read(path)["migrations"]
    assert (live["source_compute"], live["dest_compute"], live["user_id"]) == ("host1", "host2", admin.id)
    assert (resize["old_instance_type_id"], resize["new_instance_type_id"]) == (1, 2)
    for query, expected in {
        "host=host1": ["migration", "resize", "live-migration"],
        "source_compute=host2": ["migration"],
        "status=finished": ["migration", "resize"],
        "migration_type=resize": ["resize"],
        f"instance_uuid={server_id}&user_id={admin.id}": ["migration", "live-migration"],
        f"changes-since={resize['updated_at']}": ["migration", "resize"],
        f"changes-before={resize['updated_at']}": ["resize", "live-migration"],
        **{query: [] for query in ("host=host1%20", "status=odd", "migration_type=odd", "user_id=x", "hidden=true")},
    }.items():
        assert types(query) == expected, query
    assert list(pages(admin.compute, f"{path}&limit=2", "migrations")) == [[cold, resize], [live]]
    for query in (
        f"marker={NO_SUCH_ID}",
        "limit=-1",
        "colour=red",
        "changes-since=2001-01-01&changes-before=2000-01-01",
    ):
        refusal(admin.compute.get(f"{path}&{query}"), 400)

    whole = admin.compute.read(f"/os-migrations?instance_uuid={server_id}&limit=1", version="2.22")["migrations"]
    assert [migration["id"] for migration in whole] == [cold["id"], live["id"]]
    assert admin.compute.read(f"/servers/{server_id}/migrations")["migrations"] == []
    refusal(admin.compute.get(f"/servers/{server_id}/migrations/{cold['id']}"), 404)


def test_a_live_migration_is_shown_aborted_and_forced_only_while_it_runs(cloud):
    admin, compute = cloud.admin, cloud.admin.compute
    server_id = admin.boot(host="host1")["id"]
    listing = f"/servers/{server_id}/migrations"

    def begin():
        admin.act(server_id, "os-migrateLive", LIVE)
        (running,) = until(lambda: [row for row in compute.read(listing)["migrations"] if row["status"] == "running"])
        return running, f"{listing}/{running['id']}"

    with cloud.hosts["host1"].switched("hold/live"):
        running, first = begin()
        assert admin.server(server_id)["status"] == "MIGRATING"
        (record,) = compute.read(f"/os-migrations?instance_uuid={server_id}")["migrations"]
        assert compute.read(record["links"][0]["href"])["migration"] == running
        for other in ("0", "x", "9" * 50):
            refusal(compute.get(f"{listing}/{other}"), 404)
            refusal(compute.delete(f"{listing}/{other}"), 404)
            refusal(compute.post(f"{listing}/{other}/action", FORCE), 400)
        compute.delete(first, expect=202)
        assert admin.wait_for(server_id, "ACTIVE")[HOST] == "host1"
        assert "Cannot 'abort live migration'" in refusal(compute.delete(first), 409)
        assert "Cannot 'force_complete'" in refusal(compute.post(f"{first}/action", FORCE), 409)

        _, second = begin()
        refusal(compute.get(first), 404)
        assert "is cancelled" in refusal(compute.delete(first), 400)
        assert "is cancelled" in refusal(compute.post(f"{first}/action", FORCE), 400)
        compute.post(f"{second}/action", FORCE, expect=202)
        assert admin.wait_for(server_id, "ACTIVE")[HOST] == "host2"
    said = ["live-migration", "live_migration_cancel", "live-migration", "live_migration_force_complete"]
    assert actions(admin, server_id)[1:] == said


def test_a_migration_that_is_not_yet_running_is_aborted_from_2_65_and_never_forced(cloud):
    admin, compute = cloud.admin, cloud.admin.compute
    server_id = admin.boot(host="host1")["id"]
    with cloud.hosts["host2"].switched("hold/listen"):
        admin.act(server_id, "os-migrateLive", LIVE)
        (migration,) = compute.read(f"/servers/{server_id}/migrations")["migrations"]
        path = f"/servers/{server_id}/migrations/{migration['id']}"
        refusal(compute.post(f"{path}/action", FORCE), 400)
        refusal(compute.delete(path, version="2.64"), 400)
        compute.delete(path, version="2.65", expect=202)
    assert admin.wait_for(server_id, "ACTIVE")[HOST] == "host1"
