"""A private OVN on Unix sockets: its two databases, ovn-northd, and a chassis for each fake host.

A chassis is a real ovn-controller on a real Open vSwitch. The switch has only dummy devices, and so carries no packets.
"""

import json
import os
import subprocess
import threading
from pathlib import Path

from harness import until
from harness.machine import require_programs, spawn

SCHEMAS = {
    "nb": "/usr/share/ovn/ovn-nb.ovsschema",
    "sb": "/usr/share/ovn/ovn-sb.ovsschema",
    "switch": "/usr/share/openvswitch/vswitch.ovsschema",
}
# The physical network that each host is connected to.
RACKS = {"host1": "rack1", "host2": "rack2", "host3": "rack1"}
POLL_SECONDS = 0.2


class Ovn:
    def __init__(self, folder):
        self.folder = folder

    def address(self, database):
        return f"unix:{self.folder / database}.sock"

    def start(self, stack, fake_hosts):
        require_programs("ovn-northd", "ovn-controller", package="ovn-central and ovn-host")
        self._stack = stack
        self.folder.mkdir(parents=True)
        for name in ("nb", "sb"):
            self._serve(name, SCHEMAS[name])
        self._start("northd", "ovn-northd", f"--ovnnb-db={self.address('nb')}", f"--ovnsb-db={self.address('sb')}")
        for number, host in enumerate(RACKS, 1):
            self._start_chassis(host, number)
        until(lambda: len(self._rows("Chassis", "name")) == len(RACKS), interval=POLL_SECONDS)
        ended = threading.Event()
        plugging = threading.Thread(target=self._plug_guests, args=(fake_hosts, ended))
        plugging.start()
        stack.callback(plugging.join)
        stack.callback(ended.set)

    def chassis_of(self, port_id):
        """The hosts whose ovn-controller has claimed the port: its main one, and then any additional one."""
        hosts = {key[1]: host for key, host in self._rows("Chassis", "_uuid", "hostname")}
        bindings = self._rows("Port_Binding", "logical_port", "chassis", "additional_chassis")
        claims = (claim for port, *claims in bindings if port == port_id for claim in claims)
        return [hosts[key] for kind, key in claims if kind == "uuid"]

    def _rows(self, table, *columns):
        query = ["--format=json", f"--columns={','.join(columns)}", "list", table]
        return json.loads(_run("ovn-sbctl", f"--db={self.address('sb')}", *query))["data"]

    def _vsctl(self, host, *arguments):
        _run("ovs-vsctl", f"--db={self.address(host)}", "--no-wait", *arguments)

    def _start_chassis(self, host, number):
        self._serve(host, SCHEMAS["switch"])
        settings = {
            "system-id": f"chassis-{number}",
            "hostname": host,
            "ovn-remote": self.address("sb"),
            "ovn-encap-type": "geneve",
            "ovn-encap-ip": f"192.0.2.{number}",
            "ovn-bridge-mappings": f"{RACKS[host]}:br-rack",
        }
        self._vsctl(host, "init")
        self._vsctl(host, "set", "Open_vSwitch", ".", *(f'external_ids:{k}="{v}"' for k, v in settings.items()))
        self._vsctl(host, "add-br", "br-rack")
        dummy = ["--enable-dummy=override", "--disable-system", "--disable-system-route"]
        self._start(host, "ovs-vswitchd", self.address(host), *dummy)
        self._start(host, "ovn-controller", self.address(host))

    def _plug_guests(self, fake_hosts, ended):
        """Do libvirt's part: each port of a guest has an interface on its host's switch."""
        plugged = {host: set() for host in RACKS}
        while not ended.wait(POLL_SECONDS):
            for name, host in fake_hosts().items():
                ports = {port_id for guest in host.guests().values() for port_id in guest["ports"]}
                for port_id in ports - plugged[name]:
                    interface = ["set", "Interface", tap := f"tap{port_id[:11]}", f"external_ids:iface-id={port_id}"]
                    self._vsctl(name, "add-port", "br-int", tap, "--", *interface)
                for port_id in plugged[name] - ports:
                    self._vsctl(name, "del-port", f"tap{port_id[:11]}")
                plugged[name] = ports

    def _serve(self, name, schema):
        _run("ovsdb-tool", "create", database := self.folder / f"{name}.db", schema)
        self._start(name, "ovsdb-server", database, f"--remote=p{self.address(name)}")
        until(Path(self.address(name).removeprefix("unix:")).exists)

    def _start(self, name, program, *arguments):
        """Each daemon has a network namespace of its own, so that it cannot change this machine's links."""
        (home := self.folder / name).mkdir(exist_ok=True)
        folders = {f"{kind}_{use}DIR": str(home) for kind in ("OVS", "OVN") for use in ("RUN", "LOG", "DB", "SYSCONF")}
        unshare, path = require_programs("unshare", program)
        apart = [unshare, "--net", *(["--map-root-user"] if os.geteuid() else [])]
        daemon = spawn([*apart, path, *arguments], home / f"{program}.log", env=folders)
        self._stack.callback(daemon.wait)
        self._stack.callback(daemon.kill)


def _run(program, *arguments):
    return subprocess.check_output([*require_programs(program), *map(str, arguments)], text=True, timeout=120)
