"""Records which storage a host has used, so that the host never runs on any other.

If a mount is missing, every disk would seem to be gone, and new disks would be hidden once it is mounted again.
"""

from collections.abc import Callable
from pathlib import Path

from wharfinger.drivers.base import HostImpaired
from wharfinger.drivers.durable_files import atomic_write
from wharfinger.drivers.storage_id import MARKER, read_storage_id, storage_id


class KnownStorage:
    """`id_file` is local to the host. The operator empties it to accept the storage that is there now."""

    def __init__(self, id_file: Path, name: str) -> None:
        self._id_file, self._name = id_file, name
        self._known: str | None = None

    def require(self, found: str) -> str:
        if found != self._known:
            known = self._read_known_id()
            if known and known != found:
                raise self._error("is not the storage that this host has used")
            if not known:
                self._id_file.parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(self._id_file) as draft:
                    draft.write_text(f"{found}\n")
            self._known = found
        return found

    def require_folder(self, folder: Path, looks_unmounted: Callable[[], bool] = lambda: False) -> str:
        """The folder's storage ID. `looks_unmounted` is asked if the host has never noted one."""
        marked = (folder / MARKER).exists()
        if found := read_storage_id(folder):
            return self.require(found)
        if marked:
            raise HostImpaired(f"{self._name} has a damaged {MARKER}. Restore that file, or else remove it.")
        known = self._read_known_id()
        if known or (known is None and looks_unmounted()):
            raise self._error("is missing or not mounted")
        return self.require(storage_id(folder))

    def _read_known_id(self) -> str | None:
        try:
            return self._id_file.read_text().strip()
        except FileNotFoundError:
            return None

    def _error(self, problem: str) -> HostImpaired:
        return HostImpaired(f"{self._name} {problem}. To continue without the old disks, make {self._id_file} empty.")
