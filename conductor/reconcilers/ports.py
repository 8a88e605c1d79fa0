"""Reconciling a server's ports in Neutron."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import msgspec

from wharfinger.apidb.schema.records import Fault, PortAttachment, PortState
from wharfinger.clients.neighbour import Refused
from wharfinger.clients.network import QOS_MINIMUM_UNSUPPORTED, Port
from wharfinger.common.model import Vif
from wharfinger.conductor.engine.events import ReconcileResult, ReconcileTask
from wharfinger.conductor.reconcilers import port_bindings
from wharfinger.conductor.reconcilers.base import Reconciler

TAG = "wharfinger:"
UNUSABLE_BINDINGS = ("binding_failed", "unbound")


class Network(port_bindings.Bindings, Protocol):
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
        # The description of each port that we create, to find the port if the response to the create call is lost.
        self._tag = TAG + task.attachment.id
        self._host = next(iter(self._attachment.hosts), None)

    def _bind(self) -> ReconcileResult:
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
        if not new and self._needs_binding(port):
            self._require_lease()
            port = self._network.update_port(port.id, binding, revision=port.revision)
        self._resource_id = port.id
        # A port that the server has already is kept, whatever policy it has been given since.
        if port.resource_request and not self._attachment.vif:
            raise Refused(400, f"Port {port.id} {QOS_MINIMUM_UNSUPPORTED}")
        if binding.get("binding:host_id") and port.vif_type in UNUSABLE_BINDINGS:
            return self._done(fault=Fault(message=f"The network service could not bind port {port.id} to the host."))
        vif = msgspec.structs.replace(self._network.describe(port, new=new), host=self._host or "")
        activating = bool(binding.get("binding:host_id")) and port.admin_state_up and port.status != "ACTIVE"
        state = PortState(vif=vif, standby_vif=self._standby_vif(port, vif), activating=activating)
        return self._done(port=state, disabled=not port.admin_state_up)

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
        if self._attachment.attempts == 1:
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
        request = self._attachment.request
        fields = {"network_id": request.network_id, "project_id": self._task.project_id, "description": self._tag}
        extras: dict[str, Any] = {}
        if request.fixed_ip:
            extras["fixed_ips"] = [{"ip_address": request.fixed_ip}]
        if request.security_group_ids is not None:
            extras["security_groups"] = list(request.security_group_ids)
        self._require_lease()
        return self._network.create_port({**fields, **extras, **binding})

    def _release(self) -> None:
        if not self._attachment.preexisting:
            for created in self._created_ports():
                self._delete(created)
            return
        port = self._network.port(self._resource_id or "")
        # A delayed call may have added a binding to a port that was already released.
        if port and port.device_id in ("", self._server_id) and self._attachment.may_have_standby:
            port = port_bindings.reconcile(self._network, port, (), self._require_lease)
        if port and port.device_id == self._server_id:
            self._require_lease()
            unbound = {"device_id": "", "device_owner": "", "binding:host_id": None}
            self._network.update_port(port.id, unbound, revision=port.revision)

    def _created_ports(self) -> list[Port]:
        """The result is sorted, so that two attempts always keep the same port."""
        ports = [port for port in self._network.ports_of(self._server_id) if port.project_id == self._task.project_id]
        created = [port for port in ports if port.id == self._resource_id or port.description == self._tag]
        return sorted(created, key=lambda port: port.id)

    def _delete(self, port: Port) -> None:
        self._require_lease()
        self._network.delete_port(port.id)
