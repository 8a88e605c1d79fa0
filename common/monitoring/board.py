"""Where forked workers post their readings, so that any of them can answer for all, and their parent can watch them.

A slot is a file in memory with one writer. It has a checksum and no lock, so a frozen worker holds up nobody.
"""

import os
import struct
import threading
import time
import zlib

import msgspec

from wharfinger.common.monitoring.vitals import Reading

HEADER = struct.Struct("II")
_decode = msgspec.msgpack.Decoder(Reading).decode


class Board:
    """Made before the fork."""

    def __init__(self, workers: int) -> None:
        self._slots = [os.memfd_create("wharfinger-worker") for _ in range(workers)]
        self._last = [Reading("start", time.monotonic(), started=False)] * workers
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._slots)

    def post(self, worker: int, reading: Reading) -> None:
        body = msgspec.msgpack.encode(reading)
        os.pwrite(self._slots[worker], HEADER.pack(len(body), zlib.crc32(body)) + body, 0)

    def read(self) -> list[Reading]:
        with self._lock:
            # A second try gets past a write that was under way.
            self._last = [
                _read(slot) or _read(slot) or last for slot, last in zip(self._slots, self._last, strict=True)
            ]
            return self._last


def _read(slot: int) -> Reading | None:
    data = os.pread(slot, os.fstat(slot).st_size, 0)
    if len(data) < HEADER.size:
        return None
    size, checksum = HEADER.unpack_from(data)
    body = data[HEADER.size : HEADER.size + size]
    return _decode(body) if zlib.crc32(body) == checksum else None
