"""A host remembers which storage it has used, and serves from no other.

On a mount point with nothing mounted, every disk would seem to be gone, and new ones would vanish under the mount.
"""

from collections.abc import Callable
from pathlib import Path

from wharfinger.drivers.base import HostImpaired
from wharfinger.drivers.durable_files import MARKER, drafting, read_storage_id, storage_id


class KnownStorage:
    """`memory` is a file of the host's own. The operator empties it to accept whatever storage is there."""

    def __init__(self, memory: Path, name: str) -> None:
        self._memory, self._name = memory, name
        self._known: str | None = None

    def require(self, found: str) -> str:
        if found != self._known:
            known = self._recall()
            if known and known != found:
                raise self._refusal("is not the storage that this host has used")
            if not known:
                self._memory.parent.mkdir(parents=True, exist_ok=True)
                with drafting(self._memory) as draft:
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
        known = self._recall()
        if known or (known is None and looks_unmounted()):
            raise self._refusal("is missing or not mounted")
        return self.require(storage_id(folder))

    def _recall(self) -> str | None:
        try:
            return self._memory.read_text().strip()
        except FileNotFoundError:
            return None

    def _refusal(self, trouble: str) -> HostImpaired:
        return HostImpaired(f"{self._name} {trouble}. To go on without the old disks, make {self._memory} empty.")
