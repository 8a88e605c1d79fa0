"""The folder that holds one cloud. Files are replaced atomically, so a killed start leaves no partial file."""

import contextlib
import fcntl
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from wharfinger.common.errors import SetupError
from wharfinger.standalone.layout import Layout, stored_layout

S = TypeVar("S")
T = TypeVar("T")

# MariaDB and SQLite both stop at paths of 512 bytes.
MAX_PATH_BYTES = 400


class Folder:
    def __init__(self, path: str | Path) -> None:
        self.root = Path(os.path.realpath(os.path.expanduser(path)))
        if not str(self.root).isprintable():
            raise SetupError("The path of --dir must be printable text.")
        if len(bytes(self.root)) > MAX_PATH_BYTES:
            raise SetupError(f"The full path of --dir must be at most {MAX_PATH_BYTES} bytes long.")
        self.etc = self.root / "etc"
        self.fence_devices = self.etc / "fence-devices"
        self.logs = self.root / "logs"
        self.pids = self.root / "pids"
        self.data = self.root / "data"
        self.services = self.data / "services"
        self.hosts = self.root / "hosts"
        self.shared = self.root / "shared"
        self.clouds_yaml = self.root / "clouds.yaml"
        self.ports_json = self.root / "ports.json"
        self.local_conf = self.root / "local.conf"
        self.control_conf = self.root / "control.conf"
        self._layout = self.root / "layout.json"
        self._passwords = self.data / "passwords.json"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The lock is on the folder itself, so it needs no file and ends with its holder."""
        descriptor = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SetupError(f"{self.root} is in use by another `wharfinger up`.") from None
            yield
        finally:
            os.close(descriptor)

    def load_layout(self) -> Layout | None:
        """None if the folder holds no cloud yet. It must then have nothing that a cloud would overwrite."""
        layout = _read_json(self._layout, dict[str, Any], stored_layout)
        if layout is None:
            for path in (self.clouds_yaml, self.ports_json, self.etc, self.pids, self.data):
                if path.exists() and not (path.is_dir() and not any(path.iterdir())):
                    raise SetupError(f"{self.root} holds no cloud, but already has {path.name}. Choose another --dir.")
        return layout

    def lay_out(self, layout: Layout, ports: dict[str, int]) -> None:
        _write_json(self._layout, layout, 0o644)
        for private in (self.etc, self.data, self.logs):
            private.mkdir(mode=0o700, exist_ok=True)
        self.pids.mkdir(exist_ok=True)
        for stale in self.pids.iterdir():
            stale.unlink(missing_ok=True)
        for host in layout.host_names:
            (self.hosts / host).mkdir(parents=True, exist_ok=True)
        _write_json(self.ports_json, ports, 0o644)

    def passwords(self, accounts: Iterable[str], size: int = 16) -> dict[str, str]:
        """Each account's password, generated on first use."""
        stored = _read_json(self._passwords, dict[str, str], dict) or {}
        passwords = {account: secrets.token_hex(size) for account in accounts} | stored
        if passwords != stored:
            _write_json(self._passwords, passwords, 0o600)
        return passwords

    def encryption_key(self) -> str:
        """Generated on first use."""
        return self.passwords(["encryption"], size=32)["encryption"]

    def image_ticket_key(self) -> str:
        """Generated on first use."""
        return self.passwords(["image-tickets"], size=32)["image-tickets"]

    def state_path(self, host: str) -> Path:
        return self.hosts / host / "state"

    def config_file(self, daemon: str) -> Path:
        return self.etc / f"{daemon}.conf"

    def config_arguments(self, daemon: str) -> list[str]:
        own = [self.local_conf] if (self.hosts / daemon).is_dir() else [self.local_conf, self.control_conf]
        paths = [self.config_file(daemon), *filter(Path.exists, own)]
        return [argument for path in paths for argument in ("--config-file", str(path))]

    def seed_marker(self, name: str) -> Path:
        return self.data / f"seeded-{name}"


def write_file(path: Path, text: str, mode: int = 0o600, *, scratch: Path | None = None) -> None:
    """Replace the file atomically. The temporary file is written in `scratch`, by default the same folder."""
    with contextlib.suppress(OSError, UnicodeError):
        if path.read_text("utf-8") == text and path.stat().st_mode & 0o777 == mode:
            return
    draft = (scratch or path.parent) / f".{path.name}.new"
    draft.unlink(missing_ok=True)
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w", encoding="utf-8") as file:
        os.fchmod(file.fileno(), mode)
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _write_json(path: Path, value: object, mode: int) -> None:
    write_file(path, msgspec.json.format(msgspec.json.encode(value)).decode() + "\n", mode)


def _read_json(path: Path, shape: type[S], convert: Callable[[S], T]) -> T | None:
    try:
        return convert(msgspec.json.decode(path.read_bytes(), type=shape))
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise SetupError(f"{path} is damaged: {error}.") from None
