"""What all calls share in plugging and connecting."""

import contextlib
import threading
import weakref
from collections.abc import Iterator

from oslo_config import cfg

from wharfinger.drivers.libvirt.devices.model import Device, Drive
from wharfinger.drivers.libvirt.devices.ports import Ports
from wharfinger.drivers.libvirt.devices.volumes import Volumes


class Plumbing:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.ports, self.volumes = Ports(conf), Volumes(conf)
        self._lock = threading.Lock()
        self._turns: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()

    @contextlib.contextmanager
    def turn_at(self, device: Device) -> Iterator[None]:
        """Two claims may have one device, and their calls may overlap."""
        with self._lock:
            turn = self._turns.setdefault(place_of(device), threading.Lock())
        with turn:
            yield


def place_of(device: Device) -> str:
    """The same for any two of which the host cannot give up one and keep the other."""
    return repr(device.target) if isinstance(device, Drive) and device.target else device.id
