"""A server's interfaces: listing, attaching and detaching them, and their addresses. A port's state is Neutron's."""

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.routes.servers import dns_names, requested_networks, server_view
from wharfinger.api.routes.servers.requested_networks import Requested
from wharfinger.api.routing import Document, Route
from wharfinger.api.server_changes import await_operation, new_id, wait_until_released, with_devices
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import ListOf
from wharfinger.api.validation.schema import Field, Object, wrapped
from wharfinger.api.versions import since
from wharfinger.api.views import View, ViewField
from wharfinger.apidb.schema.tables import ATTACHMENTS
from wharfinger.apidb.servers.refusals import ResourceInUse
from wharfinger.clients.network import Port
from wharfinger.common.http.errors import HttpError

RULE = "os_compute_api:os-attach-interfaces"
PATH = "/servers/{server_id}/os-interface"


class NewInterface(Object):
    port_id = Field(field_types.UUID)
    net_id = Field(field_types.UUID)
    fixed_ips = Field(ListOf(wrapped("ip_address", field_types.IP_ADDRESS), maximum=1, minimum=1))
    tag = Field(field_types.TAG, since("2.49"))


class AttachBody(Object):
    interface = Field(NewInterface, name="interfaceAttachment")


def _tag(port: Port, call: Call) -> str | None:
    return next((vif.tag for vif in call.server.vifs if vif.port_id == port.id), None)


INTERFACE = View[Port](
    ViewField("port_id", lambda port, _: port.id),
    ViewField("net_id", lambda port, _: port.network_id),
    ViewField("mac_addr", lambda port, _: port.mac),
    ViewField("port_state", lambda port, _: port.status),
    ViewField("fixed_ips", lambda port, _: port.fixed_ips),
    ViewField("tag", _tag, since("2.70")),
)


def index(call: Call) -> Document:
    return {"interfaceAttachments": INTERFACE.all(call, requested_networks.ports_of_server(call))}


def show(call: Call) -> Document:
    return {"interfaceAttachment": INTERFACE.one(call, _from_path(call))}


def attach(call: Call, body: AttachBody) -> Document:
    interface = requested_networks.plan_interface(call, _requested(body.interface) if body.interface else Requested())
    attachment = interface.attachment(call.server.id, 0)
    wait_until_released(call, [interface.port_id] if interface.port_id else [])
    published = [(call.server, dns_names.lease(call, attachment))] if interface.published else []
    try:
        with_devices(call, lambda server_devices: server_devices.attach(attachment, new_id()), "attach_interface")
    except ResourceInUse as port:
        raise HttpError(409, f"Port {port} is still in use.") from None
    dns_names.publish(call, published)
    # The reply describes the port, so it waits for the work.
    if fault := await_operation(call, "the interface was attached"):
        raise HttpError(fault.code, fault.message)
    port_id = next((item.resource_id for item in call.read(ATTACHMENTS.having, "id", [attachment.id])), None)
    attached = call.backend.networks.as_user(call.token).port(port_id or "")
    if attached is None:
        raise HttpError(409, "The port was attached, and has been deleted since.")
    call.load_server()
    return {"interfaceAttachment": INTERFACE.one(call, attached)}


def detach(call: Call) -> None:
    with_devices(
        call,
        lambda server_devices: server_devices.detach(server_devices.port(call.path["port_id"]), new_id()),
        "detach_interface",
    )


def list_addresses(call: Call) -> Document:
    return {"addresses": server_view.addresses(call.server, extended=False)}


def show_addresses(call: Call) -> Document:
    label, addresses = call.path["network_label"], server_view.addresses(call.server, extended=False)
    if label not in addresses:
        raise HttpError(404, "Instance is not a member of specified network")
    return {label: addresses[label]}


def _requested(body: NewInterface) -> Requested:
    if body.port_id and body.net_id:
        raise HttpError(400, "Must not input both network_id and port_id")
    if body.fixed_ips and not body.net_id:
        raise HttpError(400, "Must input network_id when request IP address")
    return Requested(body.net_id or "", body.port_id, body.fixed_ips[0] if body.fixed_ips else None, body.tag)


def _from_path(call: Call) -> Port:
    port_id = call.path["port_id"]
    if port := next((port for port in requested_networks.ports_of_server(call) if port.id == port_id), None):
        return port
    raise not_found("Port", port_id)


ROUTES = [
    Route("GET", PATH, index, rule=f"{RULE}:list"),
    Route("POST", PATH, attach, rule=f"{RULE}:create", body=AttachBody),
    Route("GET", PATH + "/{port_id}", show, rule=f"{RULE}:show"),
    Route("DELETE", PATH + "/{port_id}", detach, rule=f"{RULE}:delete", status=202),
    Route("GET", "/servers/{server_id}/ips", list_addresses, rule="os_compute_api:ips:index"),
    Route("GET", "/servers/{server_id}/ips/{network_label}", show_addresses, rule="os_compute_api:ips:show"),
]
