"""Finding out which hosts share their storage."""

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
            # A link fails if another host was first, on NFS too.
            with contextlib.suppress(FileExistsError):
                os.link(draft.name, marker)
    return str(uuid.UUID(marker.read_text().strip()))


def sync(path: Path) -> None:
    """Make a file's content, or a folder's names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
