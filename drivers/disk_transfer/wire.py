"""The channel's protocol inside TLS: a request, a yes or no, and a part's data in frames."""

import hashlib
import struct
from collections.abc import Iterable, Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import Literal

import msgspec

CHUNK_BYTES = 2**20
ZEROS = bytes(CHUNK_BYTES)
MAX_REQUEST_BYTES = 1024
# The idle timeout of a connection that has presented its ticket.
TIMEOUT_SECONDS = 120

# The server answers "open" with where its relay listens. Only that relay accepts "relay".
Verb = Literal["get", "put", "tell", "open", "relay"]
YES, NO = b"+", b"-"
# A frame's header is a kind and a length. HOLE has no body. END's body is the SHA-256 of all earlier frames.
HEADER = struct.Struct("!cI")
DATA, HOLE, END, FAILED = b"D", b"H", b"E", b"F"


class Request(msgspec.Struct, frozen=True):
    verb: Verb
    grant: str
    ticket: str
    part: str


class BadData(Exception):
    """Trying again would not help. The message completes "The data ..."."""


def chunks_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def frames(chunks: Iterable[bytes]) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for chunk in chunks:
        for start in range(0, len(chunk), CHUNK_BYTES):
            piece = chunk[start : start + CHUNK_BYTES]
            frame = HEADER.pack(HOLE, len(piece)) if ZEROS.startswith(piece) else HEADER.pack(DATA, len(piece)) + piece
            digest.update(frame)
            yield frame
    yield HEADER.pack(END, digest.digest_size) + digest.digest()


def unframe(stream: BufferedIOBase, max_bytes: int) -> Iterator[bytes]:
    """Yield the data. It is valid only if the iterator finishes without an error."""
    digest, size = hashlib.sha256(), 0
    while True:
        header = read(stream, HEADER.size)
        kind, length = HEADER.unpack(header)
        if kind == FAILED:
            raise BadData("could not be read there, or is no longer offered")
        if kind not in (DATA, HOLE, END) or not 0 < length <= CHUNK_BYTES:
            raise BadData("is garbled")
        body = b"" if kind == HOLE else read(stream, length)
        if kind == END:
            break
        if (size := size + length) > max_bytes:
            raise BadData("is larger than it may be")
        digest.update(header)
        digest.update(body)
        yield body or ZEROS[:length]
    if body != digest.digest():
        raise BadData("does not match its checksum")


def read(stream: BufferedIOBase, count: int) -> bytes:
    data = stream.read(count)
    if len(data) < count:
        raise ConnectionAbortedError("The other host closed the connection.")
    return data
