"""Metadata and tags, apart from their server."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.helpers import refusal


def test_metadata_is_merged_replaced_and_removed(user):
    server_id = user.create(metadata={"kept": "1"})
    compute, path = user.compute, f"/servers/{server_id}/metadata"
    assert compute.post(path, {"metadata": {"a b": "é🙂"}}, expect=200).json()["metadata"] == {
        "kept": "1",
        "a b": "é🙂",
    }
    assert compute.put(f"{path}/kept", {"meta": {"kept": "2"}}, expect=200).json() == compute.read(f"{path}/kept")
    compute.delete(f"{path}/a%20b", expect=204)
    assert user.server(server_id)["metadata"] == compute.read(path)["metadata"] == {"kept": "2"}
    compute.put(path, {"metadata": {"only": ""}}, expect=200)
    refusal(compute.delete(f"{path}/kept"), 404)
    refusal(compute.put(f"{path}/one", {"meta": {"another": "x"}}), 400)
    assert "exceeds 128" in refusal(compute.post(path, {"metadata": {f"k{n}": "" for n in range(128)}}), 403)
    assert compute.read(path)["metadata"] == {"only": ""}


def test_tags_are_added_once_each_up_to_their_limit(user):
    server_id = user.create()
    compute, path = user.compute, f"/servers/{server_id}/tags"
    assert compute.put(f"{path}/é 1", expect=201).headers["Location"].endswith("/tags/%C3%A9%201")
    compute.put(f"{path}/é 1", expect=204)
    compute.get(f"{path}/é 1", expect=204)
    refusal(compute.put(f"{path}/a,b"), 400)
    compute.delete(f"{path}/é 1", expect=204)
    refusal(compute.get(f"{path}/é 1"), 404)
    compute.put(path, {"tags": list(map(str, range(50)))}, expect=200)
    assert "at most 50" in refusal(compute.put(f"{path}/more"), 400)
    assert len(user.server(server_id)["tags"]) == 50
    compute.delete(path, expect=204)
    assert compute.read(path) == {"tags": []}


@pytest.mark.process
def test_changes_that_race_with_each_other_and_the_build_are_all_kept(user):
    server_id = user.create()

    def label(number):
        user.compute.put(f"/servers/{server_id}/tags/{number}", expect=201)
        user.compute.post(f"/servers/{server_id}/metadata", {"metadata": {str(number): ""}}, expect=200)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(label, range(16)))
    server = user.wait_for(server_id, "ACTIVE")
    assert set(server["tags"]) == set(server["metadata"]) == set(map(str, range(16)))
