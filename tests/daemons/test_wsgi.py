"""The HTTP services under gunicorn, which loads each application before it forks."""

import contextlib
import socket
import sys

import psutil
import pytest

from harness import Client, free_ports, until
from harness.machine import spawn
from tests.guests.helpers import headers_for
from wharfinger.standalone.layout import ADDRESS

MODULES = {"api": "wharfinger.api.wsgi", "metadata": "wharfinger.api.metadata.wsgi"}


@pytest.fixture(scope="module")
def cloud(start_module_cloud):
    return start_module_cloud("--hosts", 1)


@contextlib.contextmanager
def gunicorn(kind, config, log):
    with free_ports() as port:
        options = ["--preload", "--threads=4", "--no-control-socket", f"--bind={ADDRESS}:{port}"]
        command = [sys.executable, "-P", "-m", "gunicorn", *options, f"{MODULES[kind]}:application"]
        process = spawn(command, log, {f"WHARFINGER_{kind.upper()}_CONFIG": str(config)}, cwd=log.parent)
        try:
            until(lambda: "Booting worker" in log.read_text() or process.poll() is not None)
            yield process, f"http://{ADDRESS}:{port}"
        finally:
            process.terminate()
            process.wait(60)


def holds_a_database(process):
    return any(".sqlite" in file.path or ".db" in file.path for file in psutil.Process(process.pid).open_files())


def test_the_compute_api_builds_a_server_while_its_broker_is_away(cloud, tmp_path):
    """The conductor is woken by no message here, so it finds the server when that is due."""
    with socket.socket() as no_broker:
        no_broker.bind((ADDRESS, 0))
        url = f"rabbit://user:password@{ADDRESS}:{no_broker.getsockname()[1]}/"
        (config := tmp_path / "conf").write_text(
            f"{cloud.config_file('api').read_text()}\n[DEFAULT]\ntransport_url = {url}\n"
        )
        with gunicorn("api", config, tmp_path / "log") as (parent, root):
            Client(f"{root}/v2.1").get("/servers", expect=401)
            compute = Client(f"{root}/v2.1", cloud.admin.token, "compute")
            server_id = compute.post("/servers", cloud.admin.server_body(), version="2.37", expect=202).json()[
                "server"
            ]["id"]
            until(lambda: compute.read(f"/servers/{server_id}")["server"]["status"] == "ACTIVE")
            (worker,) = psutil.Process(parent.pid).children()
            assert (holds_a_database(parent), holds_a_database(worker)) == (False, True)


def test_the_metadata_service_answers_a_guest(cloud, tmp_path):
    server = cloud.admin.boot()
    with gunicorn("metadata", cloud.config_file("metadata"), tmp_path / "log") as (_, root):
        path = "/openstack/latest/meta_data.json"
        assert Client(root).get(path, headers=headers_for(cloud, server), expect=200).json()["uuid"] == server["id"]
        Client(root).get(path, expect=400)


def test_a_mistake_stops_the_application_from_loading(cloud, tmp_path):
    text = f"{cloud.config_file('metadata').read_text()}\n[neutron]\nmetadata_proxy_shared_secret =\n"
    (tmp_path / "conf").write_text(text)
    with gunicorn("metadata", tmp_path / "conf", tmp_path / "log") as (process, _):
        assert process.wait(60) != 0
    assert "[neutron] metadata_proxy_shared_secret must be set" in (tmp_path / "log").read_text()
