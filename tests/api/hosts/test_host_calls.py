"""What is asked of a host itself, by way of a conductor: its uptime, and to fetch images."""

import pytest

from harness import until
from tests.api.helpers import NO_SUCH_ID, add_image, refusal, unique


def add_aggregate(compute):
    """The path of one that has host2."""
    made = compute.post("/os-aggregates", {"aggregate": {"name": unique("rack")}}, expect=200).json()["aggregate"]
    path = f"/os-aggregates/{made['id']}"
    compute.post(f"{path}/action", {"add_host": {"host": "host2"}}, expect=200)
    return path


@pytest.fixture
def aggregate(cloud):
    compute = cloud.admin.compute
    yield (path := add_aggregate(compute))
    compute.post(f"{path}/action", {"remove_host": {"host": "host2"}}, expect=200)
    compute.delete(path, expect=200)


def cache(cloud, aggregate, *image_ids):
    return cloud.admin.compute.post(f"{aggregate}/images", {"cache": [{"id": image_id} for image_id in image_ids]})


def has(host, image_id):
    return (host.folder / "images" / image_id).exists()


@pytest.mark.process
def test_only_the_aggregates_hosts_fetch_and_a_slow_one_is_waited_for(cloud, user, aggregate):
    images, host = [add_image(user), add_image(user)], cloud.hosts["host2"]
    with host.switched("hold/cache"):
        assert cache(cloud, aggregate, *images).status_code == 202
        cloud.admin.boot(host="host2")
        assert not has(host, images[0])
    until(lambda: f"host2 has cached image {images[1]}" in cloud.logs())
    assert [[has(host, image) for image in images] for host in cloud.hosts.values()] == [[False, False], [True, True]]


@pytest.mark.process
def test_a_fetch_that_fails_is_logged_and_can_be_asked_for_again(cloud, user, aggregate):
    image_id, host = add_image(user), cloud.hosts["host2"]
    with host.switched("fail/cache"):
        request_id = cache(cloud, aggregate, image_id).headers["X-OpenStack-Request-ID"]
        until(lambda: f"{request_id}: host2 did not cache image {image_id}: The fake" in cloud.logs())
    cache(cloud, aggregate, image_id)
    until(lambda: has(host, image_id))


@pytest.mark.process
def test_an_outcome_that_nobody_waited_for_does_not_answer_a_later_request(start_cloud):
    cloud = start_cloud("--hosts", 2, config="[conductor]\ntransfer_timeout = 1\n")
    aggregate, host = add_aggregate(cloud.admin.compute), cloud.hosts["host2"]
    pruned, last = add_image(cloud.admin), add_image(cloud.admin)
    with host.switched("hold/cache"):
        cache(cloud, aggregate, pruned, last)
        until(lambda: f"did not cache image {last}: Timed out waiting" in cloud.logs())
    until(lambda: has(host, last))
    (host.folder / "images" / pruned).unlink()
    cache(cloud, aggregate, pruned)
    until(lambda: f"host2 has cached image {pruned}" in cloud.logs())
    assert has(host, pruned)


def test_images_must_exist_have_data_and_be_named_once(cloud, aggregate):
    image_id, empty = cloud.admin.image_id, cloud.admin.image.post("/v2/images", {}, expect=201).json()["id"]
    for image_ids in ([], [image_id, image_id.upper()], [image_id, NO_SUCH_ID], [empty], ["demo"]):
        refusal(cache(cloud, aggregate, *image_ids), 400)
    refusal(cache(cloud, "/os-aggregates/99999", image_id), 404)


@pytest.mark.process
def test_uptime_comes_from_the_host_while_that_answers(cloud, service):
    compute = cloud.admin.compute
    (node,) = compute.read("/os-hypervisors/detail?hypervisor_hostname_pattern=host2")["hypervisors"]
    path = f"/os-hypervisors/{node['id']}"
    assert node["uptime"] is None
    assert "load average" in compute.read(path, version="2.88")["hypervisor"]["uptime"]
    assert "load average" in compute.read(f"{path}/uptime", version="2.87")["hypervisor"]["uptime"]
    refusal(compute.get(f"/os-hypervisors/{NO_SUCH_ID}/uptime", version="2.87"), 404)
    with cloud.hosts["host2"].switched("off"):
        until(lambda: compute.read(path, version="2.88")["hypervisor"]["uptime"] is None)
        assert "unavailable" in refusal(compute.get(f"{path}/uptime", version="2.87"), 400)
    until(lambda: compute.read(path, version="2.88")["hypervisor"]["uptime"])
