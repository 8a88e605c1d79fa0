"""Converts Neutron's ports and Cinder's volumes to devices, and refuses unsupported ones before anything is created."""

import contextlib
import ipaddress
import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

import msgspec
from oslo_config import cfg

from wharfinger.common.guest import built_in_volumes, disks, loopback_ports
from wharfinger.common.model import Vif, Volume
from wharfinger.drivers.base import UnfitRequest
from wharfinger.drivers.libvirt.devices.model import ID_CHARACTERS_IN_NAME, Devices, Drive, Nic, Plug, Share, Wiring
from wharfinger.drivers.libvirt.devices.options import BRICK_PROTOCOLS, PROTOCOLS, RBD, SHARE_PROTOCOLS
from wharfinger.drivers.libvirt.machine import Machine
from wharfinger.drivers.libvirt.parts import Format, RbdImage

MAX_NICS = 16
MAC_ADDRESS = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}", re.IGNORECASE)
# An ID becomes part of the names of network devices and QEMU devices.
ID = re.compile(r"[0-9a-f-]{32,36}", re.IGNORECASE)
BLOCK_SIZES = ("logical_block_size", "physical_block_size")
# The keys of Cinder's front-end QoS, which are libvirt's too.
LIMITS = (
    *(
        f"{way}_{unit}_sec{peak}"
        for way in ("total", "read", "write")
        for unit in ("bytes", "iops")
        for peak in ("", "_max")
    ),
    "size_iops_sec",
)


class _Export(msgspec.Struct, frozen=True):
    """The connection properties that all protocols have in common."""

    access_mode: str | None = None
    discard: bool | None = None
    encrypted: bool | None = None
    qos_specs: dict[str, Any] | None = None


class _RbdExport(msgspec.Struct, frozen=True):
    name: str
    hosts: list[str]
    ports: list[int]
    auth_enabled: bool = False
    auth_username: str | None = None
    secret_uuid: str | None = None


class _ShareExport(msgspec.Struct, frozen=True):
    export: str
    name: str
    options: str | None = None
    format: Format = "raw"


def plan(conf: cfg.ConfigOpts, machine: Machine, vifs: Sequence[Vif], volumes: Sequence[Volume]) -> Devices:
    if len(vifs) > MAX_NICS:
        raise UnfitRequest(f"A guest can have at most {MAX_NICS} ports.")
    if not all(map(ID.fullmatch, [*(vif.port_id for vif in vifs), *(volume.id for volume in volumes)])):
        raise UnfitRequest("The ID of a port or volume is not a UUID.")
    # Sorted so that the device names in the guest match, as far as possible, those that the API reported.
    in_order = sorted(volumes, key=lambda volume: (len(volume.device), volume.device))
    return Devices(
        nics=tuple(_nic(conf, machine, vif, slot) for slot, vif in enumerate(vifs, 1)),
        drives=tuple(_drive(conf, volume) for volume in in_order),
    )


def _nic(conf: cfg.ConfigOpts, machine: Machine, vif: Vif, slot: int) -> Nic:
    if not MAC_ADDRESS.fullmatch(vif.mac):
        raise UnfitRequest(f"Port {vif.port_id} has no valid MAC address.")
    nic = Nic(id=vif.port_id, network_id=vif.network_id, mac=vif.mac, mtu=vif.mtu)
    if not machine.user_network:
        return msgspec.structs.replace(nic, wiring=_wiring(conf, vif))
    for ip in vif.ips:
        with contextlib.suppress(ValueError):
            address = ipaddress.IPv4Interface((ip.address, ip.cidr.partition("/")[2]))
            return msgspec.structs.replace(
                nic, slot=slot, address=str(address), forwards=loopback_ports.ports_in(vif.details)
            )
    return msgspec.structs.replace(nic, slot=slot)


def _wiring(conf: cfg.ConfigOpts, vif: Vif) -> Wiring:
    details = vif.details
    if vif.vif_type == "bridge":
        return Wiring(
            plug=Plug.BRIDGE, bridge=str(details.get("bridge_name") or f"brq{vif.network_id[:ID_CHARACTERS_IN_NAME]}")
        )
    if vif.vif_type != "ovs":
        raise UnfitRequest(f"The libvirt driver cannot plug port {vif.port_id}, which is of type {vif.vif_type}.")
    hybrid, datapath = details.get("ovs_hybrid_plug"), details.get("datapath_type")
    return Wiring(
        plug=Plug.HYBRID if hybrid else Plug.OVS,
        bridge=str(details.get("bridge_name") or conf.libvirt.ovs_bridge),
        datapath=str(datapath) if datapath else None,
        early_tap=bool(details.get("ovs_create_tap")) and not hybrid,
    )


def _drive(conf: cfg.ConfigOpts, volume: Volume) -> Drive:
    protocol = str(volume.connection.get("driver_volume_type")).lower()
    is_built_in = protocol == built_in_volumes.PROTOCOL and conf.libvirt.built_in_volumes_path
    if not (is_built_in or protocol in conf.libvirt.volume_protocols):
        who = "The host is not set up to" if protocol in PROTOCOLS else "The libvirt driver cannot"
        raise UnfitRequest(f"{who} attach volume {volume.id}, which is of type {protocol}.")
    # Cinder's attachment API returns flat properties. Its older calls nest them under `data`.
    nested = volume.connection.get("data")
    data: dict[str, Any] = nested if isinstance(nested, dict) else volume.connection
    try:
        export = msgspec.convert(data, _Export, strict=False)
        if export.encrypted:
            raise UnfitRequest(f"The libvirt driver cannot attach volume {volume.id}, which is encrypted.")
        drive = Drive(
            id=volume.id,
            size_gb=volume.size_gb,
            protocol=protocol,
            boots=volume.boot_index == 0,
            bus=volume.bus,
            device_type=volume.device_type,
            fallback_boot_index=volume.boot_index or None,
            read_only=export.access_mode == "ro" or volume.device_type == disks.CDROM,
            multiattach=volume.multiattach,
            discard=bool(export.discard),
            block_sizes=_numbers(data, BLOCK_SIZES),
            limits=_numbers(export.qos_specs or {}, LIMITS),
            rbd=_rbd(conf, volume, msgspec.convert(data, _RbdExport, strict=False)) if protocol == RBD else None,
            connection=data if protocol in BRICK_PROTOCOLS else {},
        )
        if drive.device_type == disks.LUN and not drive.is_block_device:
            raise UnfitRequest(f"Volume {volume.id} is of type {protocol}, and only a SCSI device can be a LUN.")
        return _on_share(drive, msgspec.convert(data, _ShareExport)) if protocol in SHARE_PROTOCOLS else drive
    except (msgspec.ValidationError, TypeError, ValueError):
        raise UnfitRequest(f"What the volume service says of volume {volume.id} cannot be understood.") from None


def _on_share(drive: Drive, export: _ShareExport) -> Drive:
    file = PurePosixPath(export.name)
    if file.is_absolute() or ".." in file.parts or not file.parts or export.export[:1] in ("", "-"):
        raise UnfitRequest(f"The volume service names no file within a share for volume {drive.id}.")
    if drive.multiattach and export.format != "raw":
        raise UnfitRequest(f"Multiattach volume {drive.id} is a {export.format} file, which guests cannot share.")
    share = Share(export=export.export, file=export.name, options=export.options or "")
    return msgspec.structs.replace(drive, share=share, format=export.format)


def _numbers(given: dict[str, Any], names: Sequence[str]) -> dict[str, int]:
    return {name: int(given[name]) for name in names if given.get(name)}


def _rbd(conf: cfg.ConfigOpts, volume: Volume, export: _RbdExport) -> RbdImage:
    user, secret = None, None
    if export.auth_enabled:
        user, secret = export.auth_username, export.secret_uuid
        if not secret:
            user, secret = conf.libvirt.rbd_user, conf.libvirt.rbd_secret_uuid
        if not (user and secret):
            raise UnfitRequest(f"Neither the volume service nor the host names a Ceph key for volume {volume.id}.")
    monitors = tuple((host.strip("[]"), port) for host, port in zip(export.hosts, export.ports, strict=True))
    return RbdImage(name=export.name, monitors=monitors, user=user, secret_uuid=secret)
