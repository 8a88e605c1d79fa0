"""EC2-compatible metadata: a tree of text values, in which each directory lists its entries."""

from collections.abc import Sequence
from typing import Any

from wharfinger.common.guest.ec2_metadata import LISTED_AS, VERSIONS, meta_data
from wharfinger.common.model import GuestSpec


def look_up(spec: GuestSpec, path: Sequence[str], caller_address: str | None) -> str | bytes | None:
    if not path:
        return "\n".join(VERSIONS)
    if path[0] not in VERSIONS:
        return None
    found: Any = {"meta-data": meta_data(spec, path[0], caller_address)}
    if spec.user_data is not None:
        found["user-data"] = spec.user_data
    for name in path[1:]:
        if not isinstance(found, dict) or name not in found:
            return None
        found = found[name]
    if isinstance(found, dict):
        found = [_listed(name, found[name]) for name in sorted(found) if name != LISTED_AS]
    if isinstance(found, list):
        return "\n".join(found)
    # As in Nova, a null reads `None`.
    return found if isinstance(found, bytes) else str(found)


def _listed(name: str, entry: object) -> str:
    return str(entry.get(LISTED_AS, f"{name}/")) if isinstance(entry, dict) else name
