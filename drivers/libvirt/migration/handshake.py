"""What the destination of a live migration tells the source, and what the source checks before it copies anything."""

import xml.etree.ElementTree as ET
from collections.abc import Iterable
from typing import Self

import libvirt
import msgspec
from oslo_config import cfg

from wharfinger.common.model import Offer, Value
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.connection import Hypervisor
from wharfinger.drivers.libvirt.machine import ARCHITECTURE
from wharfinger.drivers.libvirt.migration import sockets

TERM = "invitation"
NAMED_FEATURES = 10


class Destination(Value, frozen=True, kw_only=True):
    """The destination's description of itself, which it sends to the source in its offer."""

    scope: sockets.Scope
    tls: bool
    virt_type: str
    # All CPU features that the destination can give a guest.
    cpu_features: frozenset[str]
    # The domain XML that the destination would define for the guest.
    domain: str

    @classmethod
    def issue(cls, conf: cfg.ConfigOpts, hypervisor: Hypervisor, domain: str) -> Self:
        return cls(
            scope=sockets.scope_of(conf.libvirt.connection_uri),
            tls=conf.libvirt.live_migration_with_native_tls,
            virt_type=hypervisor.virt_type,
            cpu_features=_host_features(hypervisor),
            domain=domain,
        )

    @classmethod
    def read(cls, offer: Offer) -> Self:
        try:
            return msgspec.json.decode(offer.terms.get(TERM, ""), type=cls)
        except msgspec.DecodeError:
            raise DriverError("The other host's transfer details cannot be understood.") from None

    def terms(self) -> dict[str, str]:
        return {TERM: msgspec.json.encode(self, order="deterministic").decode()}

    def check(self, hypervisor: Hypervisor, running_xml: str) -> None:
        guest = ET.fromstring(running_xml)
        if guest.get("type") != self.virt_type:
            raise DriverError(f"A guest cannot migrate live from {guest.get('type')} to {self.virt_type}.")
        # A feature that not even this host lists is one that QEMU adds by itself.
        used = _host_features(hypervisor)
        if guest.find("cpu/model") is not None:
            used &= _expand(hypervisor, guest.iterfind("cpu/*"))
        if lacking := sorted(used - self.cpu_features):
            names = ", ".join(lacking[:NAMED_FEATURES]) + (" and more" if lacking[NAMED_FEATURES:] else "")
            raise DriverError(f"The destination's CPU lacks features that the guest has: {names}.")


def _host_features(hypervisor: Hypervisor) -> frozenset[str]:
    described = ET.fromstring(hypervisor.api.getDomainCapabilities(None, ARCHITECTURE, None, hypervisor.virt_type))
    return _expand(hypervisor, described.iterfind("cpu/mode[@name='host-model']/*"))


def _expand(hypervisor: Hypervisor, parts: Iterable[ET.Element]) -> frozenset[str]:
    """The features of a CPU that is given as a model with changes."""
    cpu = ET.Element("cpu", mode="custom")
    cpu.extend([part for part in parts if part.tag in ("model", "feature")])
    described, flags = [ET.tostring(cpu, encoding="unicode")], libvirt.VIR_CONNECT_BASELINE_CPU_EXPAND_FEATURES
    expanded = hypervisor.api.baselineHypervisorCPU(None, ARCHITECTURE, None, hypervisor.virt_type, described, flags)
    return frozenset(each.attrib["name"] for each in ET.fromstring(expanded).iterfind("feature[@policy='require']"))
