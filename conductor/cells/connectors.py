"""Comparing the Cinder connector that a node reports with the recorded one.

os-brick leaves out a name that it cannot read and a port that is down, so less than the record is no change, and more
is a name that was reported late. Any other value is a change.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from wharfinger.apidb.hosts.identifiers import UNIQUE_KEYS, words
from wharfinger.common.protocol.host_limits import MAX_DOCUMENT_BYTES

Connector = dict[str, object]

# These describe the host but do not identify it. So does any switch, such as `multipath`.
_DESCRIPTIVE = ("platform", "os_type")


class Comparison(NamedTuple):
    # The recorded connector, with the reported switches.
    kept: Connector
    # The same, with the names that were reported late.
    extended: Connector
    changed: bool
    incomplete: bool


def compare(recorded: Connector, reported: Connector) -> Comparison:
    before, now = identity(recorded), identity(reported)
    switches = {key: value for key, value in reported.items() if key not in now and key not in before}
    late, changed, incomplete = {}, False, False
    for key in {**before, **now}:
        old, new = words(before.get(key)), words(now.get(key))
        if new <= old:
            incomplete |= new < old
        elif not old or (new > old and isinstance(before[key], list)):
            late[key] = reported[key]
        else:
            changed = True
    extended = recorded | switches | late
    # Otherwise a host could make its record grow for ever, with a new key in each description.
    if len(msgspec.json.encode(extended)) > MAX_DOCUMENT_BYTES:
        return Comparison(recorded, recorded, changed=True, incomplete=incomplete)
    return Comparison(recorded | switches, extended, changed, incomplete)


def identity(connector: Mapping[str, object]) -> Connector:
    """The part that can identify a host to a storage array. Lists are sorted, because their order varies."""
    return {
        key: sorted(value, key=str) if isinstance(value, list) else value
        for key, value in connector.items()
        if key in UNIQUE_KEYS or not (key in _DESCRIPTIVE or isinstance(value, bool))
    }
