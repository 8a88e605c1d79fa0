"""Watcher's own collector, listener and actions, on a real RabbitMQ."""

import contextlib
import json
import re
import socket
import subprocess
from pathlib import Path

import pytest

from harness import until
from harness.cloud import require_backends
from harness.databases import supervisor_in
from harness.machine import free_ports
from harness.venvs import cached_venv
from tests.clients.checks import assert_sound, client_environment
from tests.clients.telemetry.config import login_section
from tests.notifications.helpers import ON, sent, service_of
from wharfinger.standalone import rabbitmq
from wharfinger.standalone.layout import ADDRESS

MODEL_LOGGER = "watcher.decision_engine.model.model_root"
ACCOUNT = rabbitmq.Account("watcher", "password", "notifications")


@pytest.fixture
def broker_url(tmp_path):
    require_backends([rabbitmq])
    supervisor = supervisor_in(tmp_path)
    with free_ports() as first, socket.create_server((ADDRESS, first + 1)) as epmd:
        ports = {"rabbitmq": first, "epmd": first + 1, "erlang": first + 2}
        broker = rabbitmq.RabbitMQ(tmp_path / "rabbitmq", ports, epmd, [ACCOUNT])
        with supervisor.running(*broker.programs):
            supervisor.wait_until(lambda: None if broker.answers() else "rabbitmq")
            yield ACCOUNT.url(first)


@contextlib.contextmanager
def watcher(cloud, broker_url, folder):
    """Gives a function that sends a request to in_watcher.py."""
    python = cached_venv("watcher", ["python-watcher==17.*"]) / "bin/python"
    (config := folder / "watcher.conf").write_text(
        f"[DEFAULT]\ntransport_url = {broker_url}\nlog_file = {folder}/watcher.log\n"
        f"{login_section(cloud, 'nova')}migration_interval = 1\n"
        + "".join(login_section(cloud, section) for section in ("placement", "watcher_clients_auth"))
    )
    command = [python, "-I", "-Wignore", Path(__file__).with_name("in_watcher.py"), config]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, env=client_environment(folder)) as process:

        def ask(*request):
            print(json.dumps(request), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        try:
            yield ask
        finally:
            process.kill()
    # The model logs an error whenever it is asked for a server that it does not have yet.
    assert set(re.findall(r" ERROR (\S+)", (folder / "watcher.log").read_text())) <= {MODEL_LOGGER}


def test_watcher_keeps_its_model_current_and_migrates_a_server(start_cloud, broker_url, tmp_path):
    cloud = start_cloud("--hosts", 2, config=f"{ON}transport_url = {broker_url}\nnotify_on_state_change = vm_state\n")
    admin = cloud.admin
    first = admin.boot(name="first", host="host1")["id"]
    until(lambda: not sent(cloud))
    with watcher(cloud, broker_url, tmp_path) as ask:

        def servers(host):
            return ask("model")[host]["servers"]

        model = ask("model")
        described = {"name": "first", "state": "active", "vcpus": 1, "memory": 512, "locked": False}
        assert {host: node["servers"] for host, node in model.items()} == {"host1": {first: described}, "host2": {}}
        inventory = admin.placement.read(f"/resource_providers/{cloud.providers()['host1']}/inventories/VCPU")
        assert (model["host1"]["vcpus"], model["host1"]["status"]) == (inventory["total"], "enabled")

        second = admin.boot(name="second", host="host2")["id"]
        admin.act(second, "os-stop")
        admin.wait_for(second, "SHUTOFF")
        admin.compute.put(f"/servers/{second}", {"server": {"name": "renamed"}}, expect=200)
        admin.act(second, "lock")
        until(lambda: servers("host2") == {second: described | {"name": "renamed", "state": "stopped", "locked": True}})
        admin.delete(second)
        until(lambda: servers("host2") == {})

        for kind, source, destination in (("live", "host1", "host2"), ("cold", "host2", "host1")):
            hosts = {"source_node": source, "destination_node": destination}
            assert ask("migrate", {"resource_id": first, "migration_type": kind, **hosts}) is True
            assert admin.wait_for(first, "ACTIVE")["OS-EXT-SRV-ATTR:host"] == destination
            until(lambda: (servers(source), servers(destination)) == ({}, {first: described}))  # noqa: B023

        disable = {"resource_id": "host2", "resource_name": "host2", "state": "disabled", "disabled_reason": "Idle."}
        assert ask("change_nova_service_state", disable) is True
        until(lambda: ask("model")["host2"]["status"] == "disabled")
        admin.compute.put(service_of(cloud, "host2"), {"forced_down": True}, expect=200)
        until(lambda: ask("model")["host2"]["state"] == "down")
        admin.compute.put(service_of(cloud, "host2"), {"forced_down": False, "status": "enabled"}, expect=200)
        until(lambda: [ask("model")["host2"][key] for key in ("state", "status")] == ["up", "enabled"])
    assert_sound(cloud)
