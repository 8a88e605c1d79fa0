"""The host's side of a volume, through os-brick."""

import contextlib
import copy
import logging
import math
import platform
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from oslo_config import cfg

from wharfinger.common.log_masking import MASK
from wharfinger.common.logs import Outage
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.devices import privileged_helper
from wharfinger.drivers.libvirt.devices.model import Connected, Drive

LOG = logging.getLogger(__name__)

# The protocols in which a host has a name.
FABRICS = ("iscsi", "iser", "fibre_channel", "nvmeof")
ASK_AGAIN_SECONDS = 60
SECRET_NAME = re.compile("password|secret|token|key", re.IGNORECASE)


class Volumes:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        self._multipath = conf.libvirt.volume_use_multipath
        self._names: dict[str, object] = {}
        self._ask_at = -math.inf
        self._outage = Outage(LOG, "Finding the host's names for volume fabrics")

    def connector(self) -> dict[str, object]:
        """A host that cannot find its names must not fall silent. Cinder refuses the exports that need one."""
        if self._ask_at <= time.monotonic():
            self._find_names()
        return {
            "platform": platform.machine(),
            "os_type": sys.platform,
            "ip": self._conf.my_ip,
            "host": self._conf.host,
            "multipath": self._multipath,
            "enforce_multipath": True,
            **self._names,
        }

    def connect(self, drive: Drive) -> Connected:
        """Also one that is connected, or was before the host booted. It takes in a new size."""
        with _explained(drive, "connect"):
            connector = self._connector(drive.protocol)
            device = connector.connect_volume(copy.deepcopy(drive.connection))
            connected = Connected(device=device, size_gb=drive.connected.size_gb if drive.connected else drive.size_gb)
        return self.measure(drive, connected)

    def measure(self, drive: Drive, connected: Connected) -> Connected:
        """The kernel keeps a block device at its old size until it is told to look."""
        if connected.size_gb < drive.size_gb and drive.is_block_device:
            with _explained(drive, "see the new size of"):
                self._connector(drive.protocol).extend_volume(_with_path(drive, connected))
        return Connected(device=connected.device, size_gb=drive.size_gb)

    def disconnect(self, drive: Drive, *, force: bool) -> None:
        """Also one whose connection was never finished. With `force`, a device that no longer answers goes too."""
        with _explained(drive, "disconnect"):
            connector = self._connector(drive.protocol)
            from os_brick.exception import VolumeDeviceNotFound

            # It is not told the path, which may by now be another volume's. It finds the device by its target.
            with contextlib.suppress(VolumeDeviceNotFound):
                connector.disconnect_volume(copy.deepcopy(drive.connection), None, force=force, ignore_errors=force)

    def _find_names(self) -> None:
        """os-brick's own call for this asks every protocol that it knows, and writes files for some."""
        self._ask_at = math.inf
        options = {"host": self._conf.host, "multipath": self._multipath, "enforce_multipath": True, "execute": None}
        for protocol in (each for each in FABRICS if each in self._conf.libvirt.volume_protocols):
            try:
                self._names |= self._connector(protocol).get_connector_properties(None, **options)
            except Exception as error:  # noqa: BLE001 - as in `_explained`
                self._outage.failed(f"{protocol}: {error}")
                self._ask_at = time.monotonic() + ASK_AGAIN_SECONDS
        if self._ask_at == math.inf:
            self._outage.ended()

    def _connector(self, protocol: str) -> Any:
        """Imported late: it takes most of a second, and a host that has only Ceph never needs it."""
        from oslo_service import backend

        # Or else os-brick would want eventlet.
        backend.register_backend_default_hook(lambda: backend.BackendType.THREADING)
        from os_brick import privileged
        from os_brick.initiator.connector import InitiatorConnector

        privileged_helper.tell_library(
            privileged.default.cfg_section, "helper_command", privileged_helper.helper_command(self._conf)
        )
        privileged_helper.tell_library("os_brick", "lock_path", Path(self._conf.libvirt.volume_lock_path).absolute())
        return InitiatorConnector.factory(protocol, None, use_multipath=self._multipath, enforce_multipath=True)


def _with_path(drive: Drive, connected: Connected) -> dict[str, Any]:
    return {"device_path": connected.device["path"], **copy.deepcopy(drive.connection)}


@contextlib.contextmanager
def _explained(drive: Drive, verb: str) -> Iterator[None]:
    """The error may quote a command line or the whole connection, so it is masked, and is not passed on."""
    try:
        yield
    except Exception as error:  # noqa: BLE001 - it lets through those of oslo.privsep and of its programs
        reason = str(error)
        for name, value in drive.connection.items():
            if value and SECRET_NAME.search(name):
                reason = reason.replace(str(value), MASK)
        LOG.error("os-brick could not %s volume %s: %s: %s", verb, drive.id, type(error).__name__, reason)
        raise DriverError(f"The host could not {verb} volume {drive.id}.") from None
