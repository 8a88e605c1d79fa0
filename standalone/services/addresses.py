"""Allocation pools, and choosing IP and MAC addresses.

Callers hold the store's write lock until the choice is saved.
"""

import ipaddress
import itertools
import random
import secrets
from collections.abc import Sequence

import msgspec

from wharfinger.common.http.errors import HttpError
from wharfinger.standalone.services.records import Address, Pool, Subnet
from wharfinger.standalone.services.store import Store

Ip = ipaddress.IPv4Address | ipaddress.IPv6Address
Cidr = ipaddress.IPv4Network | ipaddress.IPv6Network

MAC_PREFIX = "fa:16:3e"


class FixedIpRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of a request's `fixed_ips`."""

    subnet_id: str | None = None
    ip_address: str | None = None


def parse_ip(text: str) -> Ip:
    try:
        # Dropping a zone such as %eth0 leaves one way to write each address.
        return ipaddress.ip_address(ipaddress.ip_address(text).packed)
    except ValueError:
        raise HttpError(400, f"'{text}' is not a valid IP address.") from None


def parse_cidr(text: str, ip_version: int) -> Cidr:
    try:
        cidr = ipaddress.ip_network(text, strict=False)
    except ValueError:
        raise HttpError(400, f"'{text}' is not a valid CIDR.") from None
    if cidr.version != ip_version or cidr.num_addresses < 4 or "%" in text:
        raise HttpError(400, f"'{text}' is not an IPv{ip_version} subnet of at least 4 addresses.")
    return cidr


def allocation_pools(cidr: Cidr, gateway: Ip | None, pools: Sequence[Pool] | None) -> tuple[Pool, ...]:
    """The pools that were asked for, checked, or else every usable address but the gateway."""
    usable = _usable(cidr)
    taken = None if gateway is None else _number_in(cidr, gateway)
    if pools is None:
        spans = [usable] if taken is None else [range(usable.start, taken), range(taken + 1, usable.stop)]
    else:
        spans = [range(_number_in(cidr, parse_ip(p.start)), _number_in(cidr, parse_ip(p.end)) + 1) for p in pools]
        spans.sort(key=lambda span: span.start)
        if not all(spans) or any(left.stop > right.start for left, right in itertools.pairwise(spans)):
            raise HttpError(400, "An allocation pool must not end before it starts, or overlap another.")
        if taken is not None and any(taken in span for span in spans):
            raise HttpError(
                409, f"The gateway {gateway} is in an allocation pool.", code="GatewayConflictWithAllocationPools"
            )
    return tuple(Pool(_text(cidr.version, span.start), _text(cidr.version, span[-1])) for span in spans if span)


def new_mac(store: Store, network_id: str) -> str:
    while True:
        mac = f"{MAC_PREFIX}:{secrets.token_bytes(3).hex(':')}"
        if not store.holder((network_id, mac)):
            return mac


class Allocation:
    """Allocates the IP addresses of one port."""

    def __init__(self, store: Store, subnets: Sequence[Subnet], port_id: str) -> None:
        self._store = store
        self._subnets = subnets
        self._port_id = port_id
        self._chosen: dict[tuple[str, int], Address] = {}

    def choose(self, requested: Sequence[FixedIpRequest] | None) -> tuple[Address, ...]:
        """If `requested` is None, one address of each IP version that the network has."""
        if requested is None:
            for version in sorted({subnet.ip_version for subnet in self._subnets}):
                self._take_any([subnet for subnet in self._subnets if subnet.ip_version == version])
        # Named addresses go first, or a free choice might fall on one.
        for fixed_ip in sorted(requested or (), key=lambda fixed_ip: not fixed_ip.ip_address):
            subnets = [subnet for subnet in self._subnets if fixed_ip.subnet_id in (None, subnet.id)]
            if fixed_ip.ip_address:
                self._take(subnets, parse_ip(fixed_ip.ip_address))
            elif fixed_ip.subnet_id and subnets:
                self._take_any(subnets)
            else:
                raise HttpError(400, "A fixed IP needs an address, or the ID of a subnet of the port's network.")
        return tuple(self._chosen.values())

    def _take(self, subnets: Sequence[Subnet], ip: Ip) -> None:
        for subnet in subnets:
            if ip.version == subnet.ip_version and int(ip) in _usable(ipaddress.ip_network(subnet.cidr)):
                if str(ip) != subnet.gateway_ip and self._take_if_free(subnet, int(ip)):
                    return
                raise HttpError(409, f"IP address {ip} is already allocated.", code="IpAddressAlreadyAllocated")
        raise HttpError(400, f"IP address {ip} is in no subnet of the network.", code="InvalidIpForNetwork")

    def _take_any(self, subnets: Sequence[Subnet]) -> None:
        for subnet in subnets:
            for pool in subnet.allocation_pools:
                first, last = int(parse_ip(pool.start)), int(parse_ip(pool.end))
                # From a random place, a free address is near however many ports there are.
                start = random.randint(first, last)
                numbers = itertools.chain(range(start, last + 1), range(first, start))
                if any(self._take_if_free(subnet, number) for number in numbers):
                    return
        message = f"No more IP addresses are available on network {subnets[0].network_id}."
        raise HttpError(409, message, code="IpAddressGenerationFailure")

    def _take_if_free(self, subnet: Subnet, number: int) -> bool:
        key = (subnet.id, number)
        if key in self._chosen or self._store.holder(key) not in (None, self._port_id):
            return False
        self._chosen[key] = Address(subnet.id, _text(subnet.ip_version, number))
        return True


def _usable(cidr: Cidr) -> range:
    return range(int(cidr.network_address) + 1, int(cidr.broadcast_address) + (cidr.version == 6))


def _number_in(cidr: Cidr, ip: Ip) -> int:
    if ip.version != cidr.version or int(ip) not in _usable(cidr):
        raise HttpError(400, f"{ip} is not a usable address of {cidr}.")
    return int(ip)


def _text(ip_version: int, number: int) -> str:
    return str(ipaddress.IPv4Address(number) if ip_version == 4 else ipaddress.IPv6Address(number))
