"""The local disks that a new server asks for, checked against its flavor."""

from collections.abc import Sequence

from wharfinger.api.call import Call
from wharfinger.api.validation.mappings import Entry, invalid
from wharfinger.apidb.hosts.nodes import no_node_can
from wharfinger.common.abilities import Ability
from wharfinger.common.guest import disks
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import Flavor, LocalDisk


def requested_disks(call: Call, entries: Sequence[Entry], flavor: Flavor, image_id: str) -> tuple[LocalDisk, ...]:
    """Only the disks that differ from what the flavor gives anyway, since not every driver can create those."""
    for entry in entries:
        _check(entry, image_id)
    blank = [entry for entry in entries if entry.source_type == "blank"]
    root = [LocalDisk(name=disks.ROOT, bus=entry.bus, tag=entry.tag) for entry in entries if entry not in blank]
    ephemeral = _ephemeral([entry for entry in blank if entry.guest_format != disks.SWAP], flavor)
    swap = _swap([entry for entry in blank if entry.guest_format == disks.SWAP], flavor)
    requested = tuple(disk for disk in (*root, *ephemeral, *swap) if disk != LocalDisk(name=disk.name))
    if not requested:
        return ()
    if call.read_shared(no_node_can, Ability.LOCAL_DISKS):
        raise HttpError(400, f"No host of this cloud has a driver that can {Ability.LOCAL_DISKS.phrase}.")
    return requested


def _check(entry: Entry, image_id: str) -> None:
    if entry.volume_type:
        raise invalid("a local disk has no volume_type")
    if entry.source_type != "blank":
        # Clients repeat the image like this.
        if (entry.source_type, entry.source_id, entry.boot_index) != ("image", image_id, 0) or not image_id:
            raise invalid("a local disk must be blank, or be the imageRef at boot_index 0")
    elif entry.source_id:
        raise invalid("a blank disk has no uuid")
    elif entry.boot_index == 0:
        raise invalid("a blank disk cannot be booted from")
    elif entry.guest_format not in (None, disks.SWAP, *disks.FILE_SYSTEMS):
        raise invalid(f"a guest_format can be {', '.join(disks.FILE_SYSTEMS)} or swap")


def _ephemeral(entries: Sequence[Entry], flavor: Flavor) -> list[LocalDisk]:
    if len(entries) > disks.MAX_EPHEMERAL_DISKS:
        raise invalid(f"a server can have at most {disks.MAX_EPHEMERAL_DISKS} ephemeral disks")
    if sum(entry.size or flavor.ephemeral_gb for entry in entries) > flavor.ephemeral_gb:
        raise invalid(
            f"the ephemeral disks are larger than the flavor's {flavor.ephemeral_gb} GiB. "
            "A disk without a volume_size takes all of that"
        )
    return [
        LocalDisk(
            name=disks.ephemeral_name(number),
            size_mb=(entry.size or 0) * 1024,
            file_system=entry.guest_format,
            bus=entry.bus,
            tag=entry.tag,
        )
        for number, entry in enumerate(entries if flavor.ephemeral_gb else ())
    ]


def _swap(entries: Sequence[Entry], flavor: Flavor) -> list[LocalDisk]:
    if len(entries) > 1:
        raise invalid("a server can have only one swap disk")
    if any((entry.size or 0) > flavor.swap_mb for entry in entries):
        raise invalid(f"the swap disk is larger than the flavor's {flavor.swap_mb} MiB")
    return [
        LocalDisk(
            name=disks.SWAP,
            size_mb=entry.size or 0,
            out_of_mb=flavor.swap_mb if entry.size else 0,
            bus=entry.bus,
            tag=entry.tag,
        )
        for entry in (entries if flavor.swap_mb else ())
    ]
