"""What the other servers of a multiattach volume may still have in progress in Cinder.

Cinder's drivers keep a host's connection while the host has another attachment, but they check that before they act,
and without a lock. So a delete that overlaps another server's export cuts that server off, and two deletes that overlap
leave the host connected. The engine runs one task at a time for each volume. That leaves the calls that have timed out.
"""

from collections.abc import Iterable

from wharfinger.apidb.records.attachment import VolumeAttachment

# None stands for a host that is not known.
Hosts = set[str | None]


def being_deleted(others: Iterable[VolumeAttachment], now: float) -> Hosts:
    states = (other.volume for other in others if other.volume)
    return {item.host for state in states for item in state.pending_deletes.values() if item.deleting_until > now}


def being_exported(others: Iterable[VolumeAttachment], now: float) -> Hosts:
    hosts: Hosts = set()
    for other in others:
        if other.volume and any(deadline > now for deadline in other.volume.pending_exports.values()):
            hosts.add(None)
        elif (other.recheck_at or 0) > now:
            hosts.update(host for host in other.hosts if host not in other.exports)
    return hosts


def may_include(hosts: Hosts, host: str | None) -> bool:
    return bool(hosts) and (host is None or not hosts.isdisjoint({host, None}))
