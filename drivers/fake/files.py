"""Small files, by plain system calls. Through pathlib and `open`, these took most of a fake host's time."""

import contextlib
import os

from wharfinger.drivers.base import DriverError

CHUNK_BYTES = 64 * 1024


def exists(path: str) -> bool:
    return os.access(path, os.F_OK)


def read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        chunks = [os.read(descriptor, CHUNK_BYTES)]
        while len(chunks[-1]) == CHUNK_BYTES:
            chunks.append(os.read(descriptor, CHUNK_BYTES))
        return b"".join(chunks)
    finally:
        os.close(descriptor)


def replace(path: str, contents: bytes, *, draft: str) -> None:
    """A reader finds the old contents or the new, and never part of them."""
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    try:
        while contents:
            contents = contents[os.write(descriptor, contents) :]
    finally:
        os.close(descriptor)
    os.replace(draft, path)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def read_disks(path: str) -> bytes:
    try:
        return read(path)
    except FileNotFoundError:
        raise DriverError("The guest's disks are missing.") from None
