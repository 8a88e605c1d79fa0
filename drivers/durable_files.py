"""Files that must survive a power cut, and finding out which hosts share theirs."""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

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


def sync(path: Path) -> None:
    """Make a file's content, or a folder's names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_sparsely(file: BinaryIO, chunk: bytes) -> None:
    """Zeros become a hole. The file has its full length only once it is truncated."""
    if chunk == bytes(len(chunk)):
        file.seek(len(chunk), os.SEEK_CUR)
    else:
        file.write(chunk)


@contextlib.contextmanager
def atomic_write(path: Path, mode: int = 0o600) -> Iterator[Path]:
    """Yield an empty temporary file, which replaces `path` if the block succeeds."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    draft = Path(name)
    try:
        os.close(descriptor)
        yield draft
        draft.chmod(mode)
        sync(draft)
        draft.replace(path)
        sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)
