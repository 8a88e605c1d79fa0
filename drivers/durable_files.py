"""Writing files that must survive a power cut."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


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
