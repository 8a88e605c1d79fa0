"""The fence agent `redfish`, through sushy."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import msgspec
import sushy
import sushy.auth
import sushy.exceptions

from wharfinger.common.fence_agent import Deadline, DeviceError, FenceAgent, read_settings
from wharfinger.common.http import ca_bundle

SYSTEMS = "/redfish/v1/Systems/"


class _Settings(msgspec.Struct):
    address: str
    username: str
    password: str
    # Needed if the device has several systems.
    system: str = ""
    cafile: str | None = None
    insecure: bool = False


class RedfishAgent(FenceAgent):
    def __init__(self, settings: Mapping[str, str]) -> None:
        self._settings = device = read_settings(settings, _Settings)
        url = urlsplit(device.address if "://" in device.address else f"https://{device.address}")
        if url.scheme not in ("https", "http") or not url.hostname or "@" in device.address:
            raise ValueError("`address` must be a host name or an https URL, without a login.")
        if url.path.rstrip("/") not in ("", "/redfish/v1") or url.query or url.fragment:
            raise ValueError("`address` must have no path. Name a system with `system`.")
        if url.scheme == "http" and not device.insecure:
            raise ValueError("`address` would send the password unencrypted. Use https, or set `insecure = true`.")
        if device.insecure and device.cafile:
            raise ValueError("`cafile` is not used with `insecure = true`. Remove one of them.")
        if "//" in device.system:
            raise ValueError("`system` must be an ID or a path, and not a URL.")
        self._url = f"{url.scheme}://{url.netloc}"
        self._machine = url.hostname if url.port in (None, 443) else f"{url.hostname} port {url.port}"
        system = device.system.rstrip("/")
        self._path = system if not system or system.startswith("/") else SYSTEMS + system

    @property
    def identity(self) -> str:
        return f"{self._machine} {self._path}".rstrip()

    def is_off(self, deadline: Deadline) -> bool:
        with self._system(deadline) as system:
            if system.power_state is None:
                raise DeviceError("The device does not report its system's power state.")
            return bool(system.power_state == sushy.PowerState.OFF)

    def power_off(self, deadline: Deadline) -> None:
        with self._system(deadline) as system:
            deadline.remaining()
            system.reset_system(sushy.ResetType.FORCE_OFF)

    @contextlib.contextmanager
    def _system(self, deadline: Deadline) -> Iterator[Any]:
        device = self._settings
        try:
            root = sushy.Sushy(
                self._url,
                # Unlike a session, this leaves nothing behind on the device. Text would be sent in Latin-1.
                auth=sushy.auth.BasicAuth(device.username.encode(), device.password.encode()),
                verify=not device.insecure and (ca_bundle.trusted(device.cafile) or True),
                read_timeout=deadline.remaining(),
                # The fence has its own retries. With 0, sushy would try each connection three times.
                server_side_retries=1,
                server_side_retries_delay=1,
            )
            yield root.get_system(self._path or None)
        except sushy.exceptions.UnknownDefaultError:
            raise DeviceError("The device does not have exactly one system. Set `system`.") from None
        except sushy.exceptions.SushyError as error:
            raise DeviceError(str(error)) from None
