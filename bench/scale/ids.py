"""Deterministic IDs, which the simulated hosts and the database each compute to get matching data."""

import hashlib
import uuid


def derived(*parts: object) -> str:
    return str(uuid.UUID(hashlib.md5(":".join(map(str, parts)).encode()).hexdigest()))


def derived_in_sql(*parts: str) -> str:
    """The same as an SQL expression for MariaDB. Each part is an expression too."""
    text = f"MD5(CONCAT_WS(':', {', '.join(parts)}))"
    for position in (21, 17, 13, 9):
        text = f"INSERT({text}, {position}, 0, '-')"
    return f"CONVERT({text} USING utf8mb4) COLLATE utf8mb4_bin"
