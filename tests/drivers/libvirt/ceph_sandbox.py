"""The libvirt driver with its disks in a private Ceph, where it has no more rights than an operator would give."""

import base64
import contextlib

from harness.drivers.libvirt_sandbox import LibvirtSandbox
from tests.support.ceph import Ceph

USER = "compute"
POOL, OTHER_POOL, GLANCE_POOL = "vms", "other-vms", "images"
SECRET_UUID = "5f3c1c0e-6a53-4a52-9d0b-0c5e1d7a9b11"
SECRET = f"<secret private='yes'><uuid>{SECRET_UUID}</uuid><usage type='ceph'><name>{USER}</name></usage></secret>"


@contextlib.contextmanager
def cluster():
    with Ceph() as ceph:
        ceph.add_pools(POOL, OTHER_POOL, GLANCE_POOL)
        ceph.add_user(USER, POOL, OTHER_POOL, read_only=[GLANCE_POOL])
        yield ceph


def rbd_settings(ceph, pool=POOL):
    login = {"rbd_user": USER, "rbd_secret_uuid": SECRET_UUID}
    return {"images_type": "rbd", "images_rbd_pool": pool, "images_rbd_ceph_conf": ceph.conf, **login}


class CephSandbox(LibvirtSandbox):
    """No two have a folder in common. A neighbour that shares no storage has another pool."""

    marks = ("real", "slow")
    further_interruptions = ()

    def __init__(self, folder, ceph=None, pool=POOL):
        super().__init__(folder)
        self.ceph, self.pool = ceph, pool

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.ceph = self.ceph or stack.enter_context(cluster())
            super().__enter__()
            stack.push(super().__exit__)
            self.connect().secretDefineXML(SECRET).setValue(base64.b64decode(self.ceph.key(USER)))
            self._with_ceph = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._with_ceph.close()

    def another(self, folder, shares_with=None):
        return CephSandbox(folder, self.ceph, self.pool if shares_with else OTHER_POOL)

    def options(self):
        options = super().options()
        options["libvirt"] = rbd_settings(self.ceph, self.pool) | options["libvirt"]
        return options

    def disk_for_qemu(self, guest, name):
        (disk,) = (part for part in self.driver.disks.parts(guest) if part.name == name)
        pool, image = disk.source.name.split("/")
        return f"driver=raw,file.driver=rbd,file.pool={pool},file.image={image},file.conf={self.ceph.conf}"

    def traces(self, guest):
        return [*super().traces(guest), *(name for name in self.ceph.objects(self.pool) if guest.server_id in name)]
