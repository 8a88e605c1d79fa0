"""Managing a port's second binding, which lets a live migration's destination plug it before the guest arrives."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from wharfinger.clients.network import Binding, Port

# A key in the binding profile. It tells OVN and distributed routers to prepare the destination too.
MIGRATING_TO = "migrating_to"


class Bindings(Protocol):
    def port(self, port_id: str) -> Port | None: ...
    def update_port(self, port_id: str, fields: Mapping[str, Any], *, revision: int | None = None) -> Port: ...
    def bindings(self, port_id: str) -> list[Binding] | None: ...
    def add_binding(self, port: Port, host: str, profile: Mapping[str, object]) -> Binding: ...
    def activate_binding(self, port_id: str, host: str) -> None: ...
    def delete_binding(self, port_id: str, host: str) -> None: ...


def reconcile(network: Bindings, port: Port, hosts: tuple[str, ...], before_write: Callable[[], None]) -> Port:
    """Activate the first host's binding if there is one, and delete the inactive bindings of hosts not in `hosts`."""
    bindings = network.bindings(port.id)
    if bindings is None:
        return port
    if hosts and any(binding.host == hosts[0] and not binding.is_active for binding in bindings):
        before_write()
        network.activate_binding(port.id, hosts[0])
        port, bindings = network.port(port.id) or port, network.bindings(port.id) or []
    for binding in bindings:
        if not binding.is_active and binding.host not in hosts:
            before_write()
            network.delete_binding(port.id, binding.host)
    if MIGRATING_TO in port.profile and port.profile[MIGRATING_TO] not in hosts[1:]:
        before_write()
        return network.update_port(
            port.id, {"binding:profile": _profile_without_migration(port)}, revision=port.revision
        )
    return port


def add_standby(network: Bindings, port: Port, host: str, before_write: Callable[[], None]) -> Binding | None:
    """Add an inactive binding. None if Neutron allows only one: the port is then rebound after the guest moves."""
    bindings = network.bindings(port.id)
    if bindings is None:
        return None
    binding = next((binding for binding in bindings if binding.host == host), None)
    if binding is None:
        before_write()
        binding = network.add_binding(port, host, _profile_without_migration(port))
    if port.profile.get(MIGRATING_TO) != host:
        before_write()
        revision = (network.port(port.id) or port).revision
        network.update_port(port.id, {"binding:profile": {**port.profile, MIGRATING_TO: host}}, revision=revision)
    return binding


def _profile_without_migration(port: Port) -> dict[str, object]:
    return {key: value for key, value in port.profile.items() if key != MIGRATING_TO}
