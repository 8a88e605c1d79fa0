from tests.api.helpers import NO_SUCH_ID, add_image, names, pages, refusal, set_quota


def test_a_snapshot_shows_its_server_and_is_deleted_in_the_image_service(user, old):
    server_id = user.boot()["id"]
    url = "/images/" + user.act(server_id, "createImage", {"name": "copy"}).json()["image_id"]
    user.wait_for(server_id, "ACTIVE")
    image = old("GET", url, expect=200).json()["image"]
    in_glance = user.image.read(f"/v2/images/{image['id']}")
    assert (image["status"], image["progress"], image["server"]["id"]) == ("ACTIVE", 100, server_id)
    assert (image["OS-EXT-IMG-SIZE:size"], image["minDisk"]) == (in_glance["size"], in_glance["min_disk"])
    assert image["metadata"]["image_type"] == "snapshot"
    assert image["links"][2]["href"] == f"{user.image.url}/images/{image['id']}"
    by_server = {"server": image["server"]["links"][0]["href"], "type": "snapshot"}
    assert old("GET", "/images/detail", params=by_server).json() == {"images": [image]}

    old("DELETE", url, expect=204)
    user.image.get(f"/v2/images/{image['id']}", expect=404)
    for method in ("GET", "DELETE"):
        for path in (url, f"/images/{NO_SUCH_ID}", "/images/a.json"):
            refusal(old(method, path), 404)


def test_only_its_owner_deletes_an_image(user, old):
    refusal(old("DELETE", f"/images/{user.image_id}"), 403)
    refusal(old("POST", f"/images/{user.image_id}/metadata", {"metadata": {"a": "b"}}), 403)
    refusal(old("DELETE", f"/images/{add_image(user, protected=True)}"), 403)


def test_lists_are_filtered_and_paged_by_the_image_service(user, old):
    for name in "abc":
        add_image(user, name=name, property_of=user.id, min_ram=64 * (name == "b"))
    user.image.post("/v2/images", {"name": "empty", "property_of": user.id}, expect=201)
    mine = f"/images?property-property_of={user.id}"

    def listed(query):
        return names(old("GET", f"{mine}&{query}", expect=200).json()["images"])

    assert [names(page) for page in pages(user.compute, f"{mine}&limit=3", "images", version=None)] == [
        ["empty", "c", "b"],
        ["a"],
    ]
    assert (listed("status=QUEUED"), listed("name=c"), listed("minRam=64")) == (["empty"], ["c"], ["b"])
    assert (len(listed("changes-since=2001-01-01T00:00:00Z")), listed("changes-since=2999-01-01T00:00:00Z")) == (4, [])
    for query in (f"marker={NO_SUCH_ID}", "changes-since=soon", "limit=0"):
        refusal(old("GET", f"/images?{query}"), 400)


def test_metadata_is_the_images_properties_and_never_its_own_fields(cloud, user, old):
    image_id = add_image(user, **{"a/b~": "odd", "block_device_mapping": "[{}]"})
    path = f"/images/{image_id}/metadata"
    assert old("GET", path).json() == {"metadata": {"a/b~": "odd", "block_device_mapping": [{}]}}
    assert old("PUT", path, {"metadata": {"a": "1", "b": "2"}}).json() == {"metadata": {"a": "1", "b": "2"}}
    assert old("POST", path, {"metadata": {"b": "3"}}).json() == {"metadata": {"a": "1", "b": "3"}}
    assert (
        old("PUT", f"{path}/c", {"meta": {"c": "4"}}).json() == old("GET", f"{path}/c").json() == {"meta": {"c": "4"}}
    )
    old("DELETE", f"{path}/a", expect=204)
    before = user.image.read(f"/v2/images/{image_id}")
    assert {key: before.get(key) for key in "abc"} == {"a": None, "b": "3", "c": "4"}

    for method in ("GET", "DELETE"):
        refusal(old(method, f"{path}/name"), 404)
    refusal(old("PUT", f"{path}/c", {"meta": {"d": "4"}}), 400)
    assert "visibility" in refusal(old("POST", path, {"metadata": {"visibility": "community"}}), 400)
    set_quota(cloud, user, metadata_items=2)
    refusal(old("POST", path, {"metadata": {"d": "5"}}), 403)
    assert user.image.read(f"/v2/images/{image_id}") == before
    user.compute.get(path, version="2.38", expect=200)
    refusal(user.compute.get(path, version="2.39"), 404)
