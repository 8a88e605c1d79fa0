"""Connects volumes on the host with os-brick."""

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

from wharfinger.common.guest import built_in_volumes
from wharfinger.common.log_masking import MASK
from wharfinger.common.logs import Outage
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.devices import file_shares, privileged_helper
from wharfinger.drivers.libvirt.devices.model import ConnectedDevice, Drive
from wharfinger.drivers.libvirt.devices.options import VZSTORAGE

LOG = logging.getLogger(__name__)

# The protocols in which a host has an initiator name.
FABRICS = ("iscsi", "iser", "fibre_channel", "nvmeof", "lightos", "scaleio")
RETRY_SECONDS = 60
SECRET_NAME = re.compile("password|secret|token|key", re.IGNORECASE)
# In the arguments of `mount`.
PASSWORD_OPTION = re.compile(r"\b(pass(?:word)?2?=|user(?:name)?=[^\s%]*%)\S+")


class Volumes:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        self._multipath = conf.libvirt.volume_use_multipath
        self._names: dict[str, object] = {}
        self._retry_at = -math.inf
        self._outage = Outage(LOG, "Finding the host's names for volume fabrics")

    def connector(self) -> dict[str, object]:
        """The host's connector for Cinder.

        A missing initiator name must not stop the host from reporting. Cinder rejects only the exports that need the
        name.
        """
        if self._retry_at <= time.monotonic():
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

    def connect(self, drive: Drive) -> ConnectedDevice:
        """Also works if the volume is connected, or was before the host rebooted. Picks up a new size."""
        if drive.protocol == built_in_volumes.PROTOCOL:
            return ConnectedDevice(device={"path": str(self._built_in_file(drive))}, size_gb=drive.size_gb)
        with _translate_errors(drive, "connect"):
            if drive.share:
                self._prepare_library()
                path = file_shares.mount(self._conf, drive.protocol, drive.share)
                return ConnectedDevice(device={"path": str(path)}, size_gb=drive.size_gb)
            connector = self._connector(drive.protocol)
            device = connector.connect_volume(copy.deepcopy(drive.connection))
            connected = ConnectedDevice(
                device=device, size_gb=drive.connected.size_gb if drive.connected else drive.size_gb
            )
        return self.measure(drive, connected)

    def measure(self, drive: Drive, connected: ConnectedDevice) -> ConnectedDevice:
        """Rescan a volume that has grown. Until then the kernel keeps the block device's old size."""
        if connected.size_gb < drive.size_gb and drive.is_block_device:
            with _translate_errors(drive, "see the new size of"):
                self._connector(drive.protocol).extend_volume(_with_path(drive, connected))
        return ConnectedDevice(device=connected.device, size_gb=drive.size_gb)

    def disconnect(self, drive: Drive, *, force: bool) -> None:
        """Also works on a half-connected volume. With `force`, an unresponsive device is removed too."""
        if drive.protocol == built_in_volumes.PROTOCOL:
            return
        with _translate_errors(drive, "disconnect"):
            if drive.share:
                self._prepare_library()
                file_shares.unmount(self._conf, drive.protocol, drive.share)
                return
            connector = self._connector(drive.protocol)
            from os_brick.exception import VolumeDeviceNotFound

            # Pass no path, since it may belong to another volume by now. os-brick finds the device by its target.
            with contextlib.suppress(VolumeDeviceNotFound):
                connector.disconnect_volume(copy.deepcopy(drive.connection), None, force=force, ignore_errors=force)

    def _built_in_file(self, drive: Drive) -> Path:
        folder = self._conf.libvirt.built_in_volumes_path
        if not (folder and (path := Path(folder, drive.id).absolute()).is_file()):
            raise DriverError(f"The host cannot find the file of volume {drive.id}.")
        return path

    def _find_names(self) -> None:
        """Find the initiator names. os-brick's own function queries every protocol, and writes files for some."""
        self._retry_at = math.inf
        options = {"host": self._conf.host, "multipath": self._multipath, "enforce_multipath": True, "execute": None}
        for protocol in (each for each in FABRICS if each in self._conf.libvirt.volume_protocols):
            try:
                self._names |= self._connector(protocol).get_connector_properties(None, **options)
            except Exception as error:  # noqa: BLE001 - as in `_translate_errors`
                self._outage.failed(f"{protocol}: {error}")
                self._retry_at = time.monotonic() + RETRY_SECONDS
        if self._retry_at == math.inf:
            self._outage.ended()

    def _connector(self, protocol: str) -> Any:
        self._prepare_library()
        from os_brick.initiator.connector import InitiatorConnector

        return InitiatorConnector.factory(protocol, None, use_multipath=self._multipath, enforce_multipath=True)

    def _prepare_library(self) -> None:
        """os-brick is imported late: it takes most of a second, and a host that has only Ceph never needs it."""
        from oslo_service import backend

        # Or else os-brick would want eventlet.
        backend.register_backend_default_hook(lambda: backend.BackendType.THREADING)
        from os_brick import privileged

        privileged_helper.set_library_option(
            privileged.default.cfg_section, "helper_command", privileged_helper.helper_command(self._conf)
        )
        privileged_helper.set_library_option(
            "os_brick", "lock_path", Path(self._conf.libvirt.volume_lock_path).absolute()
        )


def _with_path(drive: Drive, connected: ConnectedDevice) -> dict[str, Any]:
    return {"device_path": connected.device["path"], **copy.deepcopy(drive.connection)}


@contextlib.contextmanager
def _translate_errors(drive: Drive, verb: str) -> Iterator[None]:
    """The error may quote a command line or the whole connection, so it is masked, and is not passed on."""
    try:
        yield
    except Exception as error:  # noqa: BLE001 - os-brick passes on errors of oslo.privsep and of programs
        reason = str(error)
        for name, value in drive.connection.items():
            if value and SECRET_NAME.search(name):
                reason = reason.replace(str(value), MASK)
        reason = PASSWORD_OPTION.sub(rf"\1{MASK}", reason)
        if drive.share and drive.protocol == VZSTORAGE:
            reason = reason.replace(drive.share.export, MASK)
        LOG.error("os-brick could not %s volume %s: %s: %s", verb, drive.id, type(error).__name__, reason)
        raise DriverError(f"The host could not {verb} volume {drive.id}.") from None
