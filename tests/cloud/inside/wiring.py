"""A mechanism driver for Neutron that is the fake hosts' agent too: a port works once a guest on its host has it."""

import contextlib
import json
import os
import threading
import time
from pathlib import Path

from neutron_lib import context as contexts
from neutron_lib.plugins import directory
from neutron_lib.plugins.ml2 import api

HOSTS = Path(os.environ["FAKE_HOSTS"])


class Wiring(api.MechanismDriver):
    def initialize(self):
        self._down = {}
        threading.Thread(target=self._watch, daemon=True).start()

    def bind_port(self, context):
        if not (HOSTS / context.host / "fail/binding").exists():
            context.set_binding(context.segments_to_bind[0]["id"], "ovs", {"port_filter": True, "for": context.host})

    def update_port_precommit(self, context):
        if context.host and context.host != context.original_host and (HOSTS / context.host / "fail/port").exists():
            raise RuntimeError("Told to fail each update of a port.")

    def update_port_postcommit(self, context):
        if context.host and context.current["status"] != "ACTIVE":
            self._down[context.current["id"]] = context.current["device_id"]

    def _watch(self):
        while True:
            time.sleep(0.1)
            for port_id, server_id in list(self._down.items()):
                if hosts := list(_hosts_with(server_id, port_id)):
                    with contextlib.suppress(Exception):
                        self._bring_up(port_id, hosts)

    def _bring_up(self, port_id, hosts):
        plugin, context = directory.get_plugin(), contexts.get_admin_context()
        server_id = self._down.pop(port_id)
        for port in plugin.get_ports(context, {"id": [port_id]}):
            if port["binding:host_id"] in hosts and port["binding:vif_type"] == "ovs":
                plugin.update_port_status(context, port_id, "ACTIVE", port["binding:host_id"])
            elif port["binding:host_id"]:
                self._down.setdefault(port_id, server_id)


def _hosts_with(server_id, port_id):
    for path in HOSTS.glob(f"*/guests/{server_id}.json"):
        host = path.parents[1]
        with contextlib.suppress(FileNotFoundError):
            if port_id in json.loads(path.read_text())["ports"] and not (host / "hold/wiring").exists():
                yield host.name
