"""A guest's metadata in EC2's format, for config drives and the metadata service."""

from typing import Any

from wharfinger.common.guest import disks
from wharfinger.common.model import GuestSpec

# These compare as text.
VERSIONS = (
    "1.0", "2007-01-19", "2007-03-01", "2007-08-29", "2007-10-10", "2007-12-15", "2008-02-01", "2008-09-01",
    "2009-04-04", "latest",
)  # fmt: skip
# The key under which a folder has the line that lists it, if that is not just its name.
LISTED_AS = "_name"

# The entries that the first version lacks.
_SINCE = {
    "local-hostname": "2007-01-19",
    "public-hostname": "2007-01-19",
    "public-ipv4": "2007-01-19",
    "instance-type": "2007-08-29",
    "block-device-mapping": "2007-12-15",
    "placement": "2008-02-01",
    "instance-action": "2008-09-01",
}


def meta_data(spec: GuestSpec, version: str, caller_address: str | None = None) -> dict[str, Any]:
    """The tree under `meta-data`. A guest that has no IPv4 address is told the address from which it asks."""
    addresses = [ip for vif in spec.vifs for ip in vif.ips]
    entries: dict[str, Any] = {
        # Nova numbers images as it first sees them. The start of the UUID has the same form, and needs no table.
        "ami-id": f"ami-{spec.image.id[:8]}" if spec.image.id else None,
        "ami-launch-index": spec.launch_index,
        # Images have no manifest. This is the value that guests get from Nova.
        "ami-manifest-path": "FIXME",
        "block-device-mapping": _block_devices(spec),
        **dict.fromkeys(("hostname", "local-hostname", "public-hostname"), spec.full_hostname),
        "instance-action": "none",
        "instance-id": f"i-{spec.number:08x}",
        "instance-type": spec.flavor.name,
        "local-ipv4": next((ip.address for ip in addresses if ":" not in ip.address), caller_address),
        "placement": {"availability-zone": spec.availability_zone},
        "public-ipv4": next((address for ip in addresses for address in ip.floating), ""),
        "reservation-id": spec.reservation_id,
        "security-groups": sorted({name for vif in spec.vifs for name in vif.security_groups}),
    }
    if key := spec.keypair:
        entries["public-keys"] = {"0": {LISTED_AS: f"0={key.name}", "openssh-key": key.public_key}}
    version = spec.metadata_version(version)
    return {name: value for name, value in entries.items() if version >= _SINCE.get(name, "")}


def _block_devices(spec: GuestSpec) -> dict[str, str]:
    """cloud-init mounts `ephemeral0` and enables `swap`."""
    blank = [disk.name for disk in disks.local_disks_of(spec) if disk.name != disks.ROOT]
    roles = [disks.ROOT, *(name if name == disks.SWAP else f"ephemeral{number}" for number, name in enumerate(blank))]
    local = dict(zip(roles, disks.device_names("/dev/vd"), strict=False))
    volumes = {f"ebs{number}": device for number, device in enumerate(sorted(spec.volume_devices))}
    return {"ami": local[disks.ROOT].removeprefix("/dev/"), **local, **volumes}
