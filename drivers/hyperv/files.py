"""Files to and from a host: in compressed chunks, so that memory is bounded, and checked as a whole."""

import base64
import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from wharfinger.drivers.base import DriverError
from wharfinger.drivers.hyperv.host import LONG_SECONDS, Host

# A path in parts, which the host joins.
HostPath = tuple[str, ...]
# Called now and then during long work, which it ends by raising.
Check = Callable[[], None]

# In base64 this stays below the 2 MB that older ConvertFrom-Json takes, and the 10 MB of a remoting object.
CHUNK_BYTES = 2**20
# .NET's DeflateStream has no zlib header.
RAW_DEFLATE = -15


def in_guest(host: Host, guest: str, name: str) -> HostPath:
    return host.root, "guests", guest, name


def read_local(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def checked(chunks: Iterable[bytes], check: Check) -> Iterator[bytes]:
    for chunk in chunks:
        check()
        yield chunk


def send(host: Host, path: HostPath, chunks: Iterable[bytes]) -> None:
    digest, offset = hashlib.sha256(), 0
    for chunk in chunks:
        data = base64.b64encode(zlib.compress(chunk, 1, RAW_DEFLATE)).decode()
        host.run("write-chunk", "store a file", file=path, offset=offset, data=data)
        digest.update(chunk)
        offset += len(chunk)
    host.run("seal-file", "store a file", timeout=LONG_SECONDS, file=path, sha256=digest.hexdigest())


def fetch(host: Host, path: HostPath) -> Iterator[bytes]:
    """Yields the last chunk only after the checksum is verified, so no receiver accepts a damaged file as complete."""
    digest, offset = hashlib.sha256(), 0
    while True:
        data = host.run("read-chunk", "read a file", file=path, offset=offset, bytes=CHUNK_BYTES)
        chunk = zlib.decompressobj(RAW_DEFLATE).decompress(base64.b64decode(data), CHUNK_BYTES)
        digest.update(chunk)
        offset += len(chunk)
        if len(chunk) < CHUNK_BYTES:
            break
        yield chunk
    if host.run("hash-file", "read a file", timeout=LONG_SECONDS, file=path) != digest.hexdigest():
        raise DriverError("A file was damaged on its way from the host.")
    if chunk:
        yield chunk
