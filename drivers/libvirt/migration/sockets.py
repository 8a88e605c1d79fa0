"""Where the relays of a live migration meet the two libvirtds."""

import os
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl, quote, urlsplit

from oslo_config import cfg

from wharfinger.drivers.base import DriverError

# Which of a machine's libvirtds a URI means.
Scope = Literal["system", "session"]
SYSTEM_FOLDER = Path("/run/libvirt")
MODULAR, MONOLITHIC = "virtqemud-sock", "libvirt-sock"


def scope_of(uri: str) -> Scope:
    return "session" if urlsplit(uri).path == "/session" else "system"


def socket_of(uri: str) -> Path:
    """The socket that libvirt's client library picks for this URI."""
    parts = urlsplit(uri)
    if parts.hostname or parts.scheme not in ("qemu", "qemu+unix"):
        raise DriverError("The host cannot receive a live migration, since its connection_uri is not a local socket.")
    settings = dict(parse_qsl(parts.query.replace(";", "&")))
    if "socket" in settings:
        return Path(settings["socket"]).absolute()
    folder = SYSTEM_FOLDER
    if scope_of(uri) == "session":
        runtime = os.environ.get("XDG_RUNTIME_DIR") or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(runtime, "libvirt")
    modular = settings.get("mode") != "legacy" and (folder / MODULAR).exists()
    return folder / (MODULAR if modular else MONOLITHIC)


def relay_folder(conf: cfg.ConfigOpts) -> Path:
    return Path(conf.libvirt.live_migration_socket_dir or Path(conf.state_path, "relays")).absolute()


def uri_of(socket: Path, scope: Scope) -> str:
    return f"qemu+unix:///{scope}?socket={quote(str(socket))}"
