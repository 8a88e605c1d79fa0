"""An ID kept in a folder, by which hosts find out whether they share that folder."""

import contextlib
import os
import tempfile
import uuid
from pathlib import Path

MARKER = ".storage-id"


def storage_id(folder: Path) -> str:
    """The same for every host that has this folder, wherever each has mounted it."""
    marker = folder / MARKER
    if not marker.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=folder, prefix=MARKER) as draft:
            draft.write(str(uuid.uuid4()))
            draft.flush()
            os.fchmod(draft.fileno(), 0o644)
            os.fsync(draft.fileno())
            # A link fails if another host was first, on NFS too.
            with contextlib.suppress(FileExistsError):
                os.link(draft.name, marker)
    return str(uuid.UUID(marker.read_text().strip()))


def read_storage_id(folder: Path) -> str | None:
    """None if the folder has none, or a damaged one."""
    try:
        return str(uuid.UUID((folder / MARKER).read_text().strip()))
    except (FileNotFoundError, ValueError):
        return None
