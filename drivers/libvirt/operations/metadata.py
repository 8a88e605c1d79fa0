"""Keeping Nova's metadata element of a domain up to date between its boots. The guest notices nothing."""

import xml.etree.ElementTree as ET
from collections.abc import Sequence

import libvirt

from wharfinger.common.model import GuestSpec, Vif
from wharfinger.drivers.libvirt.connection import ignoring
from wharfinger.drivers.libvirt.description import Description
from wharfinger.drivers.libvirt.domain import monitoring_xml
from wharfinger.drivers.libvirt.guest_context import GuestContext


def describe(call: GuestContext, spec: GuestSpec) -> None:
    call.registry.record_description(call.guest, Description.of(spec))
    write_to_domain(call)


def set_ports(call: GuestContext, vifs: Sequence[Vif]) -> None:
    if (record := call.registry.record_of(call.guest)) and record.description:
        call.registry.record_description(call.guest, record.description.with_ports(vifs))
        write_to_domain(call)


def write_to_domain(call: GuestContext) -> None:
    found = call.find()
    if not (found and found.domain and found.record and found.record.description):
        return
    text = ET.tostring(monitoring_xml.instance_element(found.record.description), encoding="unicode")
    element = libvirt.VIR_DOMAIN_METADATA_ELEMENT, text, monitoring_xml.PREFIX, monitoring_xml.NAMESPACE
    found.domain.setMetadata(*element, libvirt.VIR_DOMAIN_AFFECT_CONFIG)
    # The guest is not running, or has just stopped.
    with ignoring(libvirt.VIR_ERR_OPERATION_INVALID):
        found.domain.setMetadata(*element, libvirt.VIR_DOMAIN_AFFECT_LIVE)
