"""What ironic is told of a server: its instance_info and its config drive."""

import json
import logging
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from openstack.baremetal import configdrive as packing

from wharfinger.common.errors import SetupError
from wharfinger.common.guest.metadata_documents import NETWORK_DATA
from wharfinger.common.guest.network_data import network_data
from wharfinger.common.model import GuestSpec
from wharfinger.common.properties import BARE_METAL_LAYOUT, KERNEL, RAMDISK
from wharfinger.drivers import configdrive
from wharfinger.drivers.base import DriverError, GuestRef
from wharfinger.drivers.ironic.machine import CLAIM_KEY, Nic

LOG = logging.getLogger(__name__)

ISO_WRITERS = ("genisoimage", "mkisofs", "xorrisofs")


def claim(guest: GuestRef, spec: GuestSpec, *, named: bool) -> list[dict[str, object]]:
    """One patch, which ironic refuses whole if the node has another instance."""
    flavor, properties = spec.flavor, spec.image.properties
    has_kernel = KERNEL.of(properties) not in (None, "none") or RAMDISK.of(properties) not in (None, "none")
    requirements = [*flavor.extra_specs.items(), *properties.items()]
    info = {
        CLAIM_KEY: {"server": guest.server_id, "id": guest.claim_id},
        "display_name": spec.name,
        "project_id": spec.project_id,
        "flavor_name": flavor.name,
        "image_source": spec.image.id,
        "image_type": BARE_METAL_LAYOUT.of(properties) or ("partition" if has_kernel else "whole-disk"),
        "root_gb": flavor.root_gb,
        "swap_mb": flavor.swap_mb,
        "ephemeral_gb": flavor.ephemeral_gb,
        "preserve_ephemeral": False,
        "vcpus": flavor.vcpus,
        "memory_mb": flavor.memory_mb,
        # Ironic runs the deploy templates that these name.
        "traits": sorted({key[6:] for key, value in requirements if key.startswith("trait:") and value == "required"}),
        "capabilities": {
            key.removeprefix("capabilities:"): value
            for key, value in flavor.extra_specs.items()
            if key.startswith("capabilities:")
        },
    }
    fields: dict[str, object] = {"uuid": guest.server_id, **{f"info/{key}": value for key, value in info.items()}}
    if named:
        fields["name"] = spec.name
    return [{"op": "add", "path": f"/instance_{field}", "value": value} for field, value in fields.items()]


def release(*, named: bool) -> list[dict[str, object]]:
    removals: list[dict[str, object]] = [{"op": "remove", "path": f"/instance_{part}"} for part in ("uuid", "info")]
    return [*removals, {"op": "add", "path": "/instance_name", "value": None}] if named else removals


def require_iso_writer() -> None:
    if not any(map(shutil.which, ISO_WRITERS)):
        raise SetupError("The ironic driver needs xorriso or genisoimage, to write config drives.")


def config_drive(server_id: str, spec: GuestSpec, nics: Sequence[Nic]) -> str:
    """Build the packed ISO image. Ironic could build one from JSON, but not with binary user data."""
    network: dict[str, Any] = network_data(spec.vifs)
    if network:
        network["links"] = [each for link in network["links"] for each in _physical(link, nics)]
    try:
        with tempfile.TemporaryDirectory() as tree:
            configdrive.lay_out(Path(tree), server_id, spec, {NETWORK_DATA: json.dumps(network).encode()})
            return packing.pack(tree)
    except (RuntimeError, OSError) as error:
        LOG.error("The config drive of server %s: %s", server_id, error)
        raise DriverError("The host could not write the config drive.") from error


def _physical(link: dict[str, Any], nics: Sequence[Nic]) -> list[dict[str, Any]]:
    """A port takes the address of the NIC that ironic chose for it, and that may be a bond."""
    nic = next((nic for nic in nics if nic.vif_id == link["vif_id"]), None)
    if nic is None:
        return [link]
    members = [
        {"id": member.uuid, "type": "phy", "ethernet_mac_address": member.address, "mtu": link["mtu"]}
        for member in nics
        if member.portgroup_uuid == nic.uuid
    ]
    link = link | {"ethernet_mac_address": nic.address or link["ethernet_mac_address"]}
    if members:
        link |= {f"bond_{key.removeprefix('bond_')}": value for key, value in nic.properties.items()}
        link |= {"type": "bond", "bond_mode": nic.mode, "bond_links": [member["id"] for member in members]}
    return [link, *members]
