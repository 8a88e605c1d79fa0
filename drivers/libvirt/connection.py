"""The connection to libvirtd, which is opened again whenever it has broken."""

import contextlib
import logging
import threading
import xml.etree.ElementTree as ET
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import libvirt

from wharfinger.drivers.base import DriverError, HypervisorUnavailable, UnfitRequest
from wharfinger.drivers.libvirt import events
from wharfinger.drivers.libvirt.machine import ARCHITECTURE

LOG = logging.getLogger(__name__)

# An image can request devices that libvirt supports separately but rejects together.
INVALID_DOMAIN = (libvirt.VIR_ERR_CONFIG_UNSUPPORTED, libvirt.VIR_ERR_XML_ERROR, libvirt.VIR_ERR_XML_DETAIL)


@dataclass(frozen=True)
class Hypervisor:
    """An open connection to a libvirtd that responded a moment ago."""

    api: libvirt.virConnect
    virt_type: str
    cpu_info: dict[str, object]

    def is_responding(self) -> bool:
        try:
            self.api.getLibVersion()
        except libvirt.libvirtError:
            return False
        return True

    def domain(self, server_id: str) -> libvirt.virDomain | None:
        with ignoring(libvirt.VIR_ERR_NO_DOMAIN):
            return self.api.lookupByUUIDString(server_id)
        return None

    def domain_named(self, name: str) -> libvirt.virDomain | None:
        with ignoring(libvirt.VIR_ERR_NO_DOMAIN):
            return self.api.lookupByName(name)
        return None


@contextlib.contextmanager
def ignoring(*codes: int) -> Iterator[None]:
    try:
        yield
    except libvirt.libvirtError as error:
        if error.get_error_code() not in codes:
            raise


def undefine(domain: libvirt.virDomain) -> None:
    """Keeps the UEFI variables, which are removed later with the guest's other files."""
    with ignoring(libvirt.VIR_ERR_NO_DOMAIN):
        domain.undefineFlags(libvirt.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE | libvirt.VIR_DOMAIN_UNDEFINE_KEEP_NVRAM)


class Connection:
    def __init__(self, uri: str, virt_type: str, changed: Callable[[], None]) -> None:
        # Otherwise the library also prints each error, even an expected one.
        libvirt.registerErrorHandler(lambda context, error: None, None)
        events.start_loop()
        self._changed = changed
        self._unsubscribe: Callable[[], None] | None = None
        self._uri = uri
        self._virt_type = virt_type
        self._lock = threading.Lock()
        self._hypervisor: Hypervisor | None = None

    @contextlib.contextmanager
    def to(self, purpose: str) -> Iterator[Hypervisor]:
        """Translates libvirt's errors.

        A rejected call raises DriverError. A lost connection raises HypervisorUnavailable, since the outcome is
        unknown.
        """
        hypervisor = self._open()
        try:
            yield hypervisor
        except libvirt.libvirtError as error:
            if not hypervisor.is_responding():
                raise HypervisorUnavailable(f"libvirtd disconnected: {error}") from error
            LOG.error("libvirt could not %s: %s", purpose, error)
            failure = UnfitRequest if error.get_error_code() in INVALID_DOMAIN else DriverError
            raise failure(f"The hypervisor could not {purpose}.") from error

    def close(self) -> None:
        # The binding closes a connection when its last reference is dropped, so calls in progress can finish.
        unsubscribe, self._unsubscribe, self._hypervisor = self._unsubscribe, None, None
        if unsubscribe:
            unsubscribe()

    def _open(self) -> Hypervisor:
        with self._lock:
            hypervisor = self._hypervisor
            if not hypervisor or not hypervisor.is_responding():
                self.close()
                self._hypervisor = hypervisor = self._connect()
            return hypervisor

    def _connect(self) -> Hypervisor:
        try:
            api = libvirt.open(self._uri)
            capabilities = ET.fromstring(api.getCapabilities())
            self._unsubscribe = events.subscribe(api, self._changed)
        except libvirt.libvirtError as error:
            raise HypervisorUnavailable(f"libvirtd does not answer: {error}") from error
        virt_type = choose_virt_type(capabilities, self._virt_type)
        LOG.info("Connected to libvirtd. Guests run under %s.", "KVM" if virt_type == "kvm" else "software emulation")
        return Hypervisor(api, virt_type, _cpu_info(capabilities))


def choose_virt_type(capabilities: ET.Element, configured: str) -> str:
    """Uses libvirtd's capabilities, because libvirtd's user is the one that needs access to KVM."""
    offered = {domain.get("type") for domain in capabilities.iterfind(f"guest/arch[@name='{ARCHITECTURE}']/domain")}
    wanted = ["kvm", "qemu"] if configured == "auto" else [configured]
    for virt_type in wanted:
        if virt_type in offered:
            return virt_type
    advice = " Turn on KVM and restart libvirtd, or set virt_type = qemu for software emulation." if offered else ""
    raise HypervisorUnavailable(
        f"libvirtd offers no {ARCHITECTURE} guests of [libvirt] virt_type {configured}.{advice}"
    )


def _cpu_info(capabilities: ET.Element) -> dict[str, object]:
    topology = capabilities.find("host/cpu/topology")
    counts = {} if topology is None else topology.attrib
    return {
        **{name: capabilities.findtext(f"host/cpu/{name}") for name in ("arch", "model", "vendor")},
        "topology": {name: int(counts[name]) for name in ("sockets", "cores", "threads") if name in counts},
        "features": sorted(feature.attrib["name"] for feature in capabilities.iterfind("host/cpu/feature")),
    }
