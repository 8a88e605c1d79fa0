"""Reconciling a server's ports in Neutron."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import msgspec

from wharfinger.apidb.records.attachment import PortAttachment, PortState
from wharfinger.apidb.records.server import Fault
from wharfinger.apidb.servers.attachments import PORT_TAG, new_port_fields
from wharfinger.clients.neighbour import Refused
from wharfinger.clients.network import QOS_MINIMUM_UNSUPPORTED, NamedKind, Port
from wharfinger.common.model import Vif
from wharfinger.conductor.engine.events import ReconcileResult, ReconcileTask
from wharfinger.conductor.reconcilers import port_bindings
from wharfinger.conductor.reconcilers.base import PRECONDITION_FAILED, Reconciler

LOG = logging.getLogger(__name__)

T = TypeVar("T")

REVISION_RETRIES = 3
UNUSABLE_BINDINGS = ("binding_failed", "unbound")
# Neutron's errors for a host that does not reach the port's segment of a routed network.
WRONG_SEGMENT = ("HostNotConnectedToAnySegment", "HostNotCompatibleWithFixedIps")
# On a routed network, this is about the host's segment only.
NO_FREE_ADDRESS = "IpAddressGenerationFailure"
IS_TRUNK_PARENT = "PortInUseAsTrunkParent"
UNBOUND = {"device_id": "", "device_owner": "", "binding:host_id": None}


class Network(port_bindings.Bindings, Protocol):
    def has_extension(self, alias: str) -> bool: ...
    def names(self, kind: NamedKind, after: str | None, limit: int) -> dict[str, str]: ...
    def devices_using(self, kind: NamedKind, ids: Collection[str]) -> set[str]: ...
    def ports_of(self, device_id: str) -> list[Port]: ...
    def ports_of_any(self, device_ids: Sequence[str]) -> list[Port]: ...
    def create_port(self, fields: Mapping[str, Any]) -> Port: ...
    def delete_port(self, port_id: str) -> None: ...
    def describe(self, port: Port, *, new: bool = False) -> Vif: ...
    def describe_all(self, ports: Sequence[Port]) -> dict[str, Vif]: ...


class _NotOurs(Refused):
    """The port is gone, or belongs to another project or server."""


class PortReconciler(Reconciler[PortAttachment]):
    fault_prefix = "A port could not be set up"

    def __init__(self, network: Network, now: Callable[[], float], task: ReconcileTask) -> None:
        super().__init__(now, task)
        self._network = network
        self._tag = PORT_TAG + task.attachment.id
        # Neutron stores DNS names in lower case.
        self._dns_name = task.hostname.lower()
        self._host = next(iter(self._attachment.hosts), None)

    def _bind(self) -> ReconcileResult:
        try:
            return _with_latest_revision(self._bind_to_host)
        except Refused as refusal:
            if refusal.kind in WRONG_SEGMENT:
                reason = "The host does not reach the port's segment of its routed network."
            elif refusal.kind == NO_FREE_ADDRESS and self._attachment.request.routed:
                reason = "The host's segment of the routed network has no free address."
            else:
                raise
            # Neutron's message names the host.
            message = f"{self.fault_prefix}: {reason}"
            return self._done(fault=Fault(code=409, message=message, details=refusal.message, host_specific=True))

    def _bind_to_host(self) -> ReconcileResult:
        binding: dict[str, str | None] = {"device_id": self._server_id, "device_owner": f"compute:{self._task.zone}"}
        if not self._task.driver_binds_ports:
            binding["binding:host_id"] = self._host
        try:
            port = self._user_port() if self._attachment.preexisting else self._created_port()
        except _NotOurs:
            if self._attachment.vif:
                return self._done(taken_away=True)
            raise
        new = port is None
        if port is None:
            port = self._create(binding)
        elif self._attachment.may_have_standby:
            port = port_bindings.reconcile(self._network, port, self._attachment.hosts, self._require_lease)
        rebound = not new and self._needs_binding(port)
        if rebound:
            self._require_lease()
            port = self._network.update_port(port.id, binding, revision=port.revision)
        self._resource_id = port.id
        # A port that the server has already is kept, whatever policy it has been given since.
        if port.resource_request and not self._attachment.vif:
            raise Refused(400, f"Port {port.id} {QOS_MINIMUM_UNSUPPORTED}")
        if binding.get("binding:host_id") and port.vif_type in UNUSABLE_BINDINGS:
            return self._done(fault=Fault(message=f"The network service could not bind port {port.id} to the host."))
        if not new:
            self._update_dns_name(port)
        activating = bool(binding.get("binding:host_id")) and port.admin_state_up and port.status != "ACTIVE"
        if activating and self._task.awaits_activation and not rebound:
            return self._done(port=self._attachment.port)
        vif = msgspec.structs.replace(self._network.describe(port, new=new), host=self._host or "")
        state = PortState(vif=vif, standby_vif=self._standby_vif(port, vif), activating=activating)
        return self._done(port=state, disabled=not port.admin_state_up)

    def _update_dns_name(self, port: Port) -> None:
        """Name a port that has its first address, or whose server has a new hostname. Any other name is the user's.

        A Neutron with no `dns_domain` accepts a name and drops it. Each update causes an event, and so another task, so
        an empty name alone is no reason for an update.
        """
        known = self._attachment.vif
        unnamed = port.dns_name == "" and bool(port.fixed_ips) and not (known and known.ips)
        if port.dns_name == self._dns_name or not (
            unnamed or port.dns_name in self._attachment.request.former_hostnames
        ):
            return
        self._require_lease()
        try:
            self._network.update_port(port.id, {"dns_name": self._dns_name}, revision=port.revision)
        except Refused as refusal:
            self._pass_over_dns_name(refusal)

    def _pass_over_dns_name(self, refusal: Refused) -> None:
        """A hostname such as `a_b` is no DNS name. That does not keep its server from working."""
        if refusal.status != 400 or "dns_name" not in refusal.message:
            raise refusal
        LOG.warning("Server %s: its hostname cannot name a port: %s", self._server_id, refusal.message)

    def _standby_vif(self, port: Port, vif: Vif) -> Vif | None:
        if len(self._attachment.hosts) < 2:
            return None
        binding = port_bindings.add_standby(self._network, port, self._attachment.hosts[1], self._require_lease)
        if binding and binding.vif_type in UNUSABLE_BINDINGS:
            raise Refused(500, f"Port {port.id} is {binding.vif_type} on {binding.host}.")
        if binding is None:
            return None
        return msgspec.structs.replace(vif, vif_type=binding.vif_type, details=binding.vif_details, host=binding.host)

    def _needs_binding(self, port: Port) -> bool:
        if self._task.driver_binds_ports:
            return port.device_id != self._server_id
        expected = (self._server_id, self._host or "")
        return (port.device_id, port.host or "") != expected or (bool(port.host) and port.vif_type in UNUSABLE_BINDINGS)

    def _user_port(self) -> Port:
        port = self._network.port(self._resource_id or "")
        if port is None or port.project_id != self._task.project_id:
            raise _NotOurs(404, f"Port {self._resource_id} could not be found.")
        if port.device_id not in ("", self._server_id):
            raise _NotOurs(409, f"Port {port.id} is in use.")
        return port

    def _created_port(self) -> Port | None:
        """The port that an earlier attempt created, if any. A duplicate from a delayed call is deleted."""
        if self._attachment.attempts == 1 and not self._resource_id:
            return None
        created = self._created_ports()
        kept = next((port for port in created if self._resource_id in (port.id, None)), None)
        for port in created:
            if port is not kept:
                self._delete(port)
        if self._resource_id and kept is None:
            raise _NotOurs(404, f"Port {self._resource_id} could not be found.")
        return kept

    def _create(self, binding: Mapping[str, Any]) -> Port:
        fields = new_port_fields(self._attachment, self._task.project_id) | dict(binding)
        if self._network.has_extension("dns-integration"):
            self._require_lease()
            try:
                return self._network.create_port(fields | {"dns_name": self._dns_name})
            except Refused as refusal:
                self._pass_over_dns_name(refusal)
        self._require_lease()
        return self._network.create_port(fields)

    def _release(self) -> None:
        _with_latest_revision(self._delete_or_unbind)

    def _delete_or_unbind(self) -> None:
        if not self._attachment.preexisting:
            for created in self._created_ports():
                self._delete(created)
            return
        port = self._network.port(self._resource_id or "")
        # A delayed call may have added a binding to a port that was already released.
        if port and port.device_id in ("", self._server_id) and self._attachment.may_have_standby:
            port = port_bindings.reconcile(self._network, port, (), self._require_lease)
        if port and port.device_id == self._server_id:
            self._unbind(port)

    def _unbind(self, port: Port, **more: str) -> None:
        if port.dns_name in (self._dns_name, *self._attachment.request.former_hostnames):
            more["dns_name"] = ""
        self._require_lease()
        self._network.update_port(port.id, UNBOUND | more, revision=port.revision)

    def _created_ports(self) -> list[Port]:
        """The result is sorted, so that two attempts always keep the same port."""
        listed = self._network.ports_of(self._server_id)
        if self._resource_id and all(port.id != self._resource_id for port in listed):
            # A list is no proof that the port is gone. It omits what Neutron's policy hides, which is everything while
            # a Neutron that has just started is loading its rules.
            listed += filter(None, [self._network.port(self._resource_id)])
        ports = [
            port for port in listed if (port.project_id, port.device_id) == (self._task.project_id, self._server_id)
        ]
        created = [port for port in ports if port.id == self._resource_id or port.description == self._tag]
        return sorted(created, key=lambda port: port.id)

    def _delete(self, port: Port) -> None:
        self._require_lease()
        try:
            self._network.delete_port(port.id)
        except Refused as refusal:
            if refusal.kind != IS_TRUNK_PARENT:
                raise
            # The user has built a trunk on the port, which becomes theirs. Neutron would refuse to delete the trunk
            # while the port is bound.
            if self._attachment.may_have_standby:
                port = port_bindings.reconcile(self._network, port, (), self._require_lease)
            self._unbind(port, description="")


def _with_latest_revision(work: Callable[[], T]) -> T:
    """Start again at once if the port changed after it was read, as it does under OVN when its guest stops."""
    for _ in range(REVISION_RETRIES):
        try:
            return work()
        except Refused as refusal:
            if refusal.status != PRECONDITION_FAILED:
                raise
    return work()
