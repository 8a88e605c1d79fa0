import hashlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from harness import until
from harness.waiting import TIMEOUT
from tests.standalone.services.helpers import ids, make_image, queue_image, upload

DATA = random.Random(0).randbytes((3 << 20) + 17)
TOO_LARGE = bytes((8 << 20) + 1)


def show(user, image_id):
    return user.image.read(f"/v2/images/{image_id}")


def download(user, image_id, expect=200):
    return user.image.get(f"/v2/images/{image_id}/file", expect=expect)


def listed(user, query=""):
    return ids(user.image.read(f"/v2/images?{query}")["images"])


def patch(user, image_id, *changes, expect=200):
    body = [dict(zip(("op", "path", "value"), change, strict=False)) for change in changes]
    return user.image.patch(f"/v2/images/{image_id}", body, expect=expect).json()


def pieces(data):
    """requests sends an iterator in chunks."""
    return (data[start : start + 100_000] for start in range(0, len(data), 100_000))


def is_on_disk(services, image_id):
    return (services.data / "images" / image_id).exists()


@pytest.mark.parametrize("body", [bytes, pieces], ids=["whole", "chunked"])
def test_an_upload_comes_back_the_same_with_its_checksums(alice, body):
    image_id = queue_image(alice)
    assert show(alice, image_id)["status"] == "queued"
    download(alice, image_id, expect=204)
    upload(alice, image_id, body(DATA))

    image = show(alice, image_id)
    assert (image["status"], image["size"], image["os_hash_algo"]) == ("active", len(DATA), "sha512")
    assert image["os_hash_value"] == hashlib.sha512(DATA).hexdigest()
    response = download(alice, image_id)
    assert response.content == DATA
    assert response.headers["Content-MD5"] == image["checksum"] == hashlib.md5(DATA).hexdigest()


def test_an_images_data_never_changes_and_its_id_is_never_reused(services, alice):
    image_id = make_image(alice, b"first")
    upload(alice, image_id, b"second", expect=409)
    patch(alice, image_id, ("replace", "/disk_format", "qcow2"), expect=403)
    assert download(alice, image_id).content == b"first"

    alice.image.delete(f"/v2/images/{image_id}", expect=204)
    assert not is_on_disk(services, image_id)
    alice.image.post("/v2/images", {"id": image_id}, expect=409)


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        pytest.param(lambda: TOO_LARGE, {}, 413, id="too large"),
        pytest.param(lambda: pieces(TOO_LARGE), {}, 413, id="too large, chunked"),
        pytest.param(lambda: pieces(DATA), {"X-OpenStack-Image-Size": str(len(DATA) + 1)}, 400, id="cut short"),
        pytest.param(lambda: b"{}", {"Content-Type": "application/json"}, 415, id="wrong type"),
    ],
)
def test_a_refused_upload_keeps_nothing_and_can_be_tried_again(services, alice, body, headers, status):
    image_id = queue_image(alice)
    assert upload(alice, image_id, body(), expect=status, **headers).json()["message"]
    assert show(alice, image_id)["status"] == "queued"
    assert not is_on_disk(services, image_id)
    upload(alice, image_id, b"data")


def test_an_upload_whose_client_goes_away_leaves_the_image_queued(services, alice):
    image_id = queue_image(alice)

    def interrupted():
        yield DATA
        until(lambda: show(alice, image_id)["status"] == "saving")
        raise KeyError

    with ThreadPoolExecutor() as pool, pytest.raises(KeyError):
        pool.submit(upload, alice, image_id, interrupted()).result()
    until(lambda: show(alice, image_id)["status"] == "queued")
    assert not is_on_disk(services, image_id)


def test_during_an_upload_a_second_is_refused_and_a_delete_wins(services, alice):
    image_id, may_finish = queue_image(alice), threading.Event()

    def slowly():
        yield DATA
        may_finish.wait(TIMEOUT)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(upload, alice, image_id, slowly(), expect=410)
        try:
            until(lambda: show(alice, image_id)["status"] == "saving")
            upload(alice, image_id, b"other", expect=409)
            alice.image.delete(f"/v2/images/{image_id}", expect=204)
        finally:
            may_finish.set()
        first.result()
    assert not is_on_disk(services, image_id)


@pytest.mark.parametrize("visibility", ["private", "shared"])
def test_a_project_neither_sees_nor_touches_anothers_image(services, alice, bob, visibility):
    image_id = make_image(alice, visibility=visibility)
    assert image_id not in listed(bob) + listed(bob, "visibility=all") + listed(bob, f"id=in:{image_id}")
    for method, path in [("GET", ""), ("GET", "/file"), ("PUT", "/file"), ("PATCH", ""), ("DELETE", "")]:
        bob.image.request(method, f"/v2/images/{image_id}{path}", expect=404)
    assert download(services.admin, image_id).content == b"data"


def test_a_public_image_is_for_all_to_read_and_for_an_admin_to_make(alice, bob):
    download(alice, alice.image_id)
    alice.image.delete(f"/v2/images/{alice.image_id}", expect=403)
    alice.image.post("/v2/images", {"visibility": "public"}, expect=403)
    alice.image.post("/v2/images", {"owner": bob.project_id}, expect=403)
    patch(alice, queue_image(alice), ("replace", "/visibility", "public"), expect=403)


def test_a_community_image_is_listed_to_others_only_when_asked_for(alice, bob):
    image_id = make_image(alice, visibility="community")
    assert image_id not in listed(bob)
    assert image_id in listed(bob, "visibility=community")


def test_a_reader_changes_nothing(services, alice):
    image_id, reader = make_image(alice), services.new_user("reader", project_of=alice)
    download(reader, image_id)
    reader.image.post("/v2/images", {}, expect=403)
    reader.image.delete(f"/v2/images/{image_id}", expect=403)


def test_a_protected_image_is_not_deleted(alice):
    image_id = make_image(alice, protected=True)
    alice.image.delete(f"/v2/images/{image_id}", expect=403)
    assert download(alice, image_id).content == b"data"


def test_a_patch_applies_whole_or_not_at_all(alice):
    image_id = make_image(alice, os_distro="debian")
    patch(alice, image_id, ("replace", "/name", "new"), ("replace", "/checksum", "0"), expect=403)
    patch(alice, image_id, ("replace", "/name", "new"), ("remove", "/absent"), expect=409)
    assert show(alice, image_id)["name"] == "disk"

    image = patch(alice, image_id, ("replace", "/name", "new"), ("add", "/a~1b", "c"), ("remove", "/os_distro"))
    assert (image["name"], image["a/b"], "os_distro" in image) == ("new", "c", False)


def test_a_patch_may_come_in_the_older_media_type(alice):
    path = f"/v2/images/{make_image(alice, os_distro='debian')}"
    headers = {"Content-Type": "application/openstack-images-v2.0-json-patch"}
    changes = [{"add": "/hw_rescue_bus", "value": "usb"}, {"remove": "/os_distro"}]
    image = alice.image.patch(path, changes, headers=headers, expect=200).json()
    assert (image["hw_rescue_bus"], "os_distro" in image) == ("usb", False)
    for wrong in ({"value": "x"}, {"add": "/a", "remove": "/a"}, {"move": "/a"}, {"add": 1}, "add"):
        alice.image.patch(path, [wrong], headers=headers, expect=400)


def test_images_of_one_second_sort_as_they_were_made(alice):
    made = [queue_image(alice, series="daily") for _ in range(4)]
    for direction, expected in (("asc", made), ("desc", made[::-1])):
        for order in (f"sort_key=created_at&sort_dir={direction}", f"sort=created_at:{direction}"):
            images = alice.image.read(f"/v2/images?series=daily&{order}")["images"]
            assert [image["id"] for image in images] == expected


def test_an_uploaded_image_has_no_tasks(alice, bob):
    path = f"/v2/images/{make_image(alice)}/tasks"
    assert alice.image.read(path) == {"tasks": []}
    bob.image.get(path, expect=404)


def test_tags_are_a_set_that_only_the_owner_changes(alice, bob):
    image_id = make_image(alice, tags=["old", "kept", "kept"], visibility="community")
    tags = f"/v2/images/{image_id}/tags"
    for tag in ("kept", "a/b"):
        alice.image.put(f"{tags}/{tag}", expect=204)
    alice.image.delete(f"{tags}/old", expect=204)
    alice.image.delete(f"{tags}/old", expect=404)
    bob.image.put(f"{tags}/mine", expect=403)
    bob.image.delete(f"{tags}/kept", expect=403)
    assert show(alice, image_id)["tags"] == ["kept", "a/b"]


def test_lists_are_filtered_sorted_and_paged(alice):
    names = ["b", 'a, "quoted" & né', "c"]
    b, a, c = (make_image(alice, name=name, tags=[name[0]]) for name in names)
    assert ids(alice.image.read("/v2/images", params={"name": names[1]})["images"]) == [a]
    assert listed(alice, f"id=in:{b},{c}") == [c, b]
    assert listed(alice, "tag=c") == [c]

    found, path = [], f"/v2/images?owner={alice.project_id}&sort_key=name&sort_dir=asc&limit=2"
    while path:
        page = alice.image.read(path)
        found.append(ids(page["images"]))
        path = page.get("next")
    assert found == [[a, b], [c]]


@pytest.mark.parametrize(
    "query",
    ["size_min=1", "size_max=3", "created_at=2000-01-01T00:00:00Z", "updated_at=lt:soon", "sort=name&sort_dir=asc"],
)
def test_a_filter_that_is_not_supported_is_refused_rather_than_matching_nothing(alice, query):
    assert query.partition("=")[0] in alice.image.get(f"/v2/images?{query}", expect=400).json()["message"]


def test_the_schemas_name_every_field_of_an_image_and_no_property(alice):
    schema, image_id = alice.image.read("/v2/schemas/image"), make_image(alice, os_distro="debian")
    alice.image.post("/v2/images", {}, expect=201)
    jsonschema.validate(alice.image.read("/v2/images"), alice.image.read("/v2/schemas/images"))
    assert alice.image.read(f"/v2/images/{image_id}").keys() ^ schema["properties"].keys() == {"os_distro"}
    assert not jsonschema.Draft202012Validator(schema).is_valid({"disk_format": "paper"})
    alice.image.get("/v2/schemas/task", expect=404)
