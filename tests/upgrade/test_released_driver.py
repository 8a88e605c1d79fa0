"""A third party's driver for release 0.1.0 still runs."""

import json
import os
import shutil
from pathlib import Path


def install(folder):
    """As pip would: the module, and a distribution that names it in the entry point group."""
    shutil.copy(Path(__file__).with_name("released_driver.py"), folder)
    (info := folder / "minimal-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: minimal\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[wharfinger.drivers]\nminimal = released_driver:MinimalDriver\n")


def test_it_boots_stops_rebuilds_and_deletes_a_server(start_cloud, tmp_path, monkeypatch):
    install(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    cloud = start_cloud("--hosts", 1, config="[DEFAULT]\ncompute_driver = minimal\n")
    guests = Path(cloud.config("host1")["DEFAULT"]["state_path"], "minimal")

    server = cloud.admin.boot()
    (guest,) = guests.glob(f"{server['id']}_*_running")
    (port,) = cloud.admin.network.read(f"/v2.0/ports?device_id={server['id']}")["ports"]
    assert json.loads(guest.read_text()) == {"name": server["name"], "vcpus": 1, "macs": [port["mac_address"]]}
    cloud.admin.act(server["id"], "pause", None, expect=400)

    cloud.admin.act(server["id"], "os-stop", None)
    cloud.admin.wait_for(server["id"], "SHUTOFF")
    cloud.admin.act(server["id"], "rebuild", {"imageRef": server["image"]["id"], "name": "rebuilt"})
    cloud.admin.wait_for(server["id"], "SHUTOFF")
    (guest,) = guests.glob("*_stopped")
    assert json.loads(guest.read_text())["name"] == "rebuilt"

    cloud.admin.delete(server["id"])
    assert list(guests.iterdir()) == []
    cloud.assert_consistent()
    assert "Traceback" not in cloud.logs()
    assert "no valid record" not in cloud.logs()
