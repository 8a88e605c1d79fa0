"""A host's network, for a process that has a network namespace to itself."""

import contextlib
import fcntl
import json
import os
import select
import socket
import struct
import subprocess
import threading
import xml.etree.ElementTree as ET

from harness import until
from harness.machine import require_programs, spawn
from wharfinger.standalone.layout import ADDRESS

TUNSETIFF, IFF_TAP, IFF_NO_PI = 0x400454CA, 0x2, 0x1000


def run(program, *arguments, **options):
    done = subprocess.run([*require_programs(program), *map(str, arguments)], capture_output=True, text=True, **options)
    assert not done.returncode, done.stderr
    return done.stdout


def links():
    return {link["ifname"]: link for link in json.loads(run("ip", "-json", "link"))}


class OpenVswitch:
    """With its datapath in user space, which needs no kernel module."""

    def __init__(self, folder):
        self.folder, self.connection = folder, f"unix:{folder}/db.sock"

    def __enter__(self):
        with contextlib.ExitStack() as self._stack:
            run("ovsdb-tool", "create", self.folder / "conf.db")
            self._start("ovsdb-server", self.folder / "conf.db", f"--remote=p{self.connection}")
            until((self.folder / "db.sock").exists)
            self.vsctl("--retry", "--no-wait", "init")
            self._start("ovs-vswitchd", self.connection, "--disable-system")
            self.vsctl("add-br", "br-int", "--", "set", "bridge", "br-int", "datapath_type=netdev")
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def vsctl(self, *arguments):
        return run("ovs-vsctl", f"--db={self.connection}", "--timeout=120", *arguments)

    def ports(self):
        """What Neutron reads of each."""
        table = json.loads(self.vsctl("--format=json", "--columns=name,external_ids", "list", "Interface"))
        return {name: dict(ids[1]) for name, ids in table["data"] if name != "br-int"}

    def _start(self, program, *arguments):
        folders = {f"OVS_{kind}DIR": str(self.folder) for kind in ("RUN", "LOG", "DB", "SYSCONF")}
        daemon = spawn([*require_programs(program), *arguments], self.folder / f"{program}.log", env=folders)
        self._stack.callback(daemon.wait)
        self._stack.callback(daemon.kill)


class Taps:
    """Does a system libvirtd's part for an <interface>, which a private one has no right to.

    It makes the tap that the element describes, and carries frames between that and a UDP socket of QEMU's.
    """

    def __init__(self):
        self._cables = {}
        # libvirt cannot add a NIC on UDP to a running guest. Without this, a NIC leads nowhere, and can be added.
        self.cabled = True

    def stand_in(self, interface):
        name, source, mtu = interface.find("target").get("dev"), interface.find("source"), interface.find("mtu")
        self.remove(name)
        assert (name in links()) == (interface.find("target").get("managed") == "no")
        cable = self._cables[name] = _Cable(name)
        if interface.find("target").get("managed") != "no":
            bridge = ["master", source.get("bridge")] if interface.get("type") == "bridge" else []
            run("ip", "link", "set", "dev", name, "mtu", mtu.get("size"), *bridge, "up")
        interface.set("type", "udp" if self.cabled else "user")
        interface[:] = [child for child in interface if child.tag not in ("source", "target", "mtu", "driver")]
        if self.cabled:
            source = ET.SubElement(interface, "source", address=ADDRESS, port=str(cable.port))
            ET.SubElement(source, "local", address=ADDRESS, port=str(cable.qemus_port))

    def remove(self, name):
        if cable := self._cables.pop(name, None):
            cable.close()

    def close(self):
        for name in [*self._cables]:
            self.remove(name)


class _Cable:
    def __init__(self, name):
        self._tap = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(self._tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TAP | IFF_NO_PI))
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind((ADDRESS, 0))
        self.port = self._socket.getsockname()[1]
        # Below the ports that Linux hands out, and nothing else is in this namespace.
        self.qemus_port = self.port - 30000
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._carry, daemon=True)
        self._thread.start()

    def close(self):
        self._closed.set()
        self._thread.join()
        os.close(self._tap)
        self._socket.close()

    def _carry(self):
        # It ends with an error if os-vif deletes the tap.
        with contextlib.suppress(OSError):
            while not self._closed.is_set():
                for end in select.select([self._tap, self._socket], [], [], 0.2)[0]:
                    if end is self._socket:
                        os.write(self._tap, self._socket.recv(2**16))
                    else:
                        self._socket.sendto(os.read(self._tap, 2**16), (ADDRESS, self.qemus_port))
