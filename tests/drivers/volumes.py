"""Volumes for drivers' tests, with connections as Cinder's attachments give them."""

import os
import shutil
import tempfile
from pathlib import Path

from harness.drivers.sandbox import new_id, replace
from wharfinger.common.model import Image, Volume

ON_VOLUME = Image(id="")
GIB = 2**30


class FileVolumes:
    """Raw files that every host sees, as with Cinder's GPFS driver. os-brick connects those with no privilege."""

    def __init__(self):
        # QEMU may run as another user, who cannot reach pytest's folders.
        self.folder = Path(tempfile.mkdtemp(prefix="wharfinger-volumes-"))
        self.folder.chmod(0o711)

    def close(self):
        shutil.rmtree(self.folder)

    def add(self, letter="b", *, bus=None, boot_index=None, **connection):
        volume = Volume(id=new_id(), device=f"/dev/vd{letter}", size_gb=1, bus=bus, boot_index=boot_index)
        self.path(volume).touch()
        self.path(volume).chmod(0o666)
        usual = {"driver_volume_type": "gpfs", "device_path": str(self.path(volume))}
        return self.grow(replace(volume, connection=usual | connection), 1)

    def grow(self, volume, size_gb):
        os.truncate(self.path(volume), size_gb * GIB)
        return replace(volume, size_gb=size_gb)

    def path(self, volume):
        return self.folder / volume.id


def described(vifs, volumes):
    """As `Sandbox.devices` has them."""
    return {vif.port_id for vif in vifs}, {volume.id: volume.size_gb for volume in volumes}
