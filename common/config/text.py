"""Reading files that people write."""

from pathlib import Path


def read_text(path: Path) -> str:
    return as_text(path.read_bytes())


def as_text(raw: bytes) -> str:
    """UTF-8, or UTF-16 as Windows saves it, without any byte order mark."""
    return raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
