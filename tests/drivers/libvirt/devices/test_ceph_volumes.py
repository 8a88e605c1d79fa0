"""A real guest with volumes in a private Ceph, which QEMU reaches with cephx."""

import base64
import http.client

import pytest

from harness import until
from harness.drivers.guest_http import ask, forwarded_vif
from harness.drivers.hosts import successor
from harness.drivers.libvirt_sandbox import LibvirtSandbox, qemu_img, require_demo_image
from harness.drivers.sandbox import FLAVOR, new_id, replace, vif
from tests.drivers.contract import no_urge
from tests.drivers.libvirt.ceph_sandbox import SECRET, SECRET_UUID, USER
from tests.drivers.volumes import GIB, ON_VOLUME
from tests.support.ceph import Ceph
from wharfinger.common.model import Volume
from wharfinger.standalone.layout import ADDRESS

pytestmark = [pytest.mark.real, pytest.mark.slow]

POOL = "volumes"
OBEY = b"""#!/bin/sh
mkdir -p /www/cgi-bin
cat >/www/cgi-bin/run <<'END'
#!/bin/sh
printf 'Content-Type: text/plain\\r\\n\\r\\n'
echo "$QUERY_STRING" | base64 -d | sh 2>&1
END
chmod +x /www/cgi-bin/run
"""


def run_in(address, script):
    ask(address)
    connection = http.client.HTTPConnection(address, timeout=120)
    try:
        connection.request("GET", f"/cgi-bin/run?{base64.b64encode(script.encode()).decode()}")
        return connection.getresponse().read().decode()
    finally:
        connection.close()


def disks_seen(address):
    """The name and the size in GB of each, by its serial. virtio has room for 20 characters."""
    lines = run_in(address, 'cd /sys/block; for d in vd*; do echo "$(cat $d/serial) $d $(cat $d/size)"; done')
    rows = (row for row in map(str.split, lines.splitlines()) if len(row) == 3)
    return {serial: (name, int(sectors) * 512 / GIB) for serial, name, sectors in rows}


def macs_seen(address):
    return set(run_in(address, "cat /sys/class/net/eth*/address").split())


def exported(ceph, letter, **fields):
    volume_id = new_id()
    connection = {
        "driver_volume_type": "rbd",
        "name": f"{POOL}/volume-{volume_id}",
        "hosts": [ADDRESS],
        "ports": [str(ceph.port)],
        "auth_enabled": True,
        "auth_username": USER,
        "secret_type": "ceph",
        "secret_uuid": SECRET_UUID,
        "discard": True,
    }
    ceph.run("rbd", "create", "--size=1G", connection["name"])
    return Volume(id=volume_id, device=f"/dev/vd{letter}", size_gb=1, connection=connection, **fields)


@pytest.fixture
def ceph():
    with Ceph() as cluster:
        cluster.add_pools(POOL)
        cluster.add_user(USER, POOL)
        yield cluster


@pytest.fixture
def sandboxes(ceph, tmp_path):
    (tmp_path / "host").mkdir()
    with LibvirtSandbox(tmp_path / "host") as sandbox, sandbox.neighbour(shared=False) as other:
        for each in (sandbox, other):
            each.connect().secretDefineXML(SECRET).setValue(base64.b64decode(ceph.key(USER)))
        yield sandbox, other


def test_a_guest_boots_from_one_volume_gains_another_sees_it_grow_migrates_and_gives_it_up(ceph, sandboxes):
    (sandbox, other), (port, address) = sandboxes, forwarded_vif()
    root, data = exported(ceph, "a", boot_index=0), exported(ceph, "c")
    qemu_img("convert", "-n", "-O", "raw", require_demo_image(), ceph.for_qemu(root.connection["name"]))
    name, serial, passing = data.connection["name"], data.id[:20], vif("fa:16:3e:00:00:02")
    flavor = replace(FLAVOR, swap_mb=16)
    spec = sandbox.spec(image=ON_VOLUME, flavor=flavor, vifs=(passing, port), volumes=(root,), user_data=OBEY)
    guest = sandbox.spawn(spec)
    boot_id = ask(address)["boot_id"]
    assert disks_seen(address) == {root.id[:20]: ("vda", 1), "swap": ("vdb", 16 / 1024)}

    ports = (port, vif("fa:16:3e:00:00:03"))
    sandbox.driver.set_devices(guest, ports, [root, data])
    until(lambda: disks_seen(address).get(serial) == ("vdc", 1))
    until(lambda: macs_seen(address) == {each.mac for each in ports})
    ceph.run("rbd", "resize", "--size=2G", name)
    data = replace(data, size_gb=2)
    sandbox.driver.set_devices(guest, ports, [root, data])
    until(lambda: disks_seen(address)[serial] == ("vdc", 2))

    moved = successor(guest, shared=False)
    offer = other.driver.listen(moved, other.node_id, replace(spec, vifs=ports, volumes=(root, data)), copy_disks=True)
    sandbox.driver.send_live(guest, offer, copy_disks=True, urge=no_urge)
    sandbox.driver.destroy(guest, shared_disks=True)
    other.driver.stop_listening(moved)
    assert ask(address)["boot_id"] == boot_id
    run_in(address, f"printf 'past the old end' | dd of=/dev/vdc bs=512 seek={GIB // 512} conv=sync,fsync")
    assert ceph.ask("rbd", "status", name)["watchers"]

    other.driver.set_devices(moved, [port], [root])
    assert not ceph.ask("rbd", "status", name)["watchers"]
    assert (serial in disks_seen(address), macs_seen(address)) == (False, {port.mac})
    copy = sandbox.folder / "data.raw"
    ceph.run("rbd", "export", name, copy)
    with copy.open("rb") as file:
        file.seek(GIB)
        assert file.read(16) == b"past the old end"
    other.driver.destroy(moved, shared_disks=True)
    assert len(ceph.images(POOL)) == 2
