"""Bounding a batch in bytes as well as in items."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

# Quoting may make this several times larger. MariaDB's max_allowed_packet and RabbitMQ's max_message_size are 16 MiB.
BATCH_BYTES = 512 * 1024


def batches(items: Iterable[T], size: Callable[[T], int], max_items: int) -> Iterator[list[T]]:
    """Split the items into batches, in order. An item that exceeds the size limit gets its own batch."""
    batch: list[T] = []
    total = 0
    for item in items:
        more = size(item)
        if batch and (len(batch) == max_items or total + more > BATCH_BYTES):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += more
    if batch:
        yield batch
