"""The port and volume connectors, and the device locks, that all driver calls share."""

import contextlib
import threading
import weakref
from collections.abc import Iterator

from oslo_config import cfg

from wharfinger.drivers.libvirt.devices.model import Device, Drive
from wharfinger.drivers.libvirt.devices.ports import Ports
from wharfinger.drivers.libvirt.devices.volumes import Volumes


class DeviceConnectors:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.ports, self.volumes = Ports(conf), Volumes(conf)
        self._lock = threading.Lock()
        self._device_locks: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()

    @contextlib.contextmanager
    def lock_device(self, device: Device) -> Iterator[None]:
        """Two claims may have one device, and their calls may overlap."""
        with self._lock:
            turn = self._device_locks.setdefault(host_resource_of(device), threading.Lock())
        with turn:
            yield


def host_resource_of(device: Device) -> str:
    """A key that is equal for two devices if the host cannot disconnect one and keep the other."""
    if isinstance(device, Drive) and device.share:
        return f"{device.protocol} {device.share.export}"
    return repr(device.target) if isinstance(device, Drive) and device.target else device.id
