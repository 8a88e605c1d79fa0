import contextlib
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from harness import until
from tests.standalone.services.helpers import addresses, make, make_image, make_network, queue_image, upload
from wharfinger.common.errors import SetupError
from wharfinger.standalone.services import seed
from wharfinger.standalone.services.images import Images
from wharfinger.standalone.services.records import Image
from wharfinger.standalone.services.store import Store


def test_all_that_was_answered_survives_a_kill_and_an_unfinished_upload_does_not(start_services):
    services = start_services()
    alice, gone, seeded = services.new_user(), services.new_user(), services.seeded
    gone.identity.delete("/auth/tokens", headers={"X-Subject-Token": gone.token}, expect=204)
    image_id, unfinished_id = make_image(alice, b"kept"), queue_image(alice)
    port = make(alice, "port", network_id=make_network(alice))
    partial = services.data / "images" / unfinished_id

    def cut_off():
        yield bytes(2 << 20)
        until(lambda: partial.exists() and partial.stat().st_size)
        services.stop(signal.SIGKILL)

    with ThreadPoolExecutor() as pool, pytest.raises(requests.ConnectionError):
        pool.submit(upload, alice, unfinished_id, cut_off()).result()
    services.start()

    assert services.seeded == seeded
    gone.image.get("/v2/images", expect=401)
    assert alice.image.get(f"/v2/images/{image_id}/file").content == b"kept"
    assert alice.image.read(f"/v2/images/{unfinished_id}")["status"] == "queued"
    assert not partial.exists()
    assert alice.network.read(f"/v2.0/ports/{port['id']}")["port"] == port
    make(alice, "port", 409, network_id=port["network_id"], fixed_ips=[{"ip_address": addresses(port)[0]}])


def test_a_deleted_demo_image_and_private_network_stay_deleted(start_services):
    services = start_services()
    admin = services.admin
    admin.image.delete(f"/v2/images/{admin.image_id}", expect=204)
    admin.network.delete(f"/v2.0/networks/{admin.network_id}", expect=204)
    assert services.stop() == 0
    services.start()
    assert admin.image.read("/v2/images")["images"] == []
    assert admin.network.read("/v2.0/networks")["networks"] == []


def test_a_second_daemon_on_the_same_data_is_refused(services):
    second = subprocess.run(services.command, capture_output=True, text=True, timeout=120)
    assert second.returncode
    assert "already running" in second.stderr


def test_the_data_is_for_its_owner_alone(services):
    for path in (services.data, *services.data.glob("services.sqlite*")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_a_real_image_replaces_the_placeholder_under_a_new_id(tmp_path):
    real = tmp_path / "demo.qcow2"
    real.write_bytes(b"QFI\xfb and so on")
    placeholder_id = seed.seed(tmp_path / "data", {}, seed.PLACEHOLDER).image_id
    real_id = seed.seed(tmp_path / "data", {}, real).image_id
    assert placeholder_id != real_id == seed.seed(tmp_path / "data", {}, seed.PLACEHOLDER).image_id
    with contextlib.closing(Store(tmp_path / "data")) as store:
        (image,) = store.all(Image)
        with Images(store).open(image) as file:
            assert (image.disk_format, file.read()) == ("qcow2", real.read_bytes())


def test_damaged_data_is_named_and_left_alone(tmp_path):
    damaged = tmp_path / "services.sqlite"
    damaged.write_text("not a database " * 100)
    with pytest.raises(SetupError, match=r"Cannot read .*services\.sqlite"):
        seed.seed(tmp_path, {}, seed.PLACEHOLDER)
    assert damaged.read_text() == "not a database " * 100


def test_up_takes_the_services_options_from_local_conf(start_cloud):
    cloud = start_cloud("--hosts", 1, config="[services]\nmax_image_size = 4\n")
    upload(cloud.demo, queue_image(cloud.demo), b"large", expect=413)
