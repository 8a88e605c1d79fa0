"""Giving ports their server's hostname with the user's token, so that it reaches the external DNS service.

Neutron creates the record in Designate with the token of whoever names the port, and our service user cannot see the
user's zone. The conductor names every port that is missed here, so a failure costs only that record.
"""

import copy
import logging
from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.apidb.records.attachment import PortAttachment
from wharfinger.apidb.records.server import Server
from wharfinger.apidb.schema.tables import ATTACHMENTS
from wharfinger.apidb.servers import devices
from wharfinger.apidb.servers.attachments import new_port_fields
from wharfinger.clients.neighbour import Refused
from wharfinger.common.bus import interface
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.messages import Wake

LOG = logging.getLogger(__name__)

# How long one request may keep starting calls to Neutron. The reply waits for them.
NAMING_SECONDS = 30
FORMER_HOSTNAMES_KEPT = 8


def lease(call: Call, port: PortAttachment) -> PortAttachment:
    """Make the API responsible for the port's first reconcile task. Call `publish` once the record is committed."""
    devices.lease_port(port, call.now + NAMING_SECONDS + 2 * call.settings.network_timeout)
    return port


def publish(call: Call, ports: Sequence[tuple[Server, PortAttachment]]) -> None:
    """Create or take each leased port, with its DNS name and no host, and end the leases."""
    if not ports:
        return
    port_ids: dict[str, str | None] = {port.id: None for _, port in ports}
    for server, port in ports:
        if call.backend.now() > (port.leased_until or 0) - 2 * call.settings.network_timeout:
            LOG.warning("Server %s: there was no time to publish a port's DNS name.", server.id)
            continue
        try:
            port_ids[port.id] = _name(call, server, port)
        except (Refused, Unreachable) as error:
            LOG.warning("Server %s: a port's DNS name could not be published: %s", server.id, error)
            if isinstance(error, Unreachable):
                # The call may yet take effect, so its lease is left to expire.
                del port_ids[port.id]
                break
    server_ids = sorted({server.id for server, _ in ports})
    call.write(lambda connection: devices.end_leases(connection, server_ids, port_ids, call.backend.now()))
    call.backend.bus.cast(interface.CONDUCTOR, [Wake(server_id) for server_id in server_ids])


def set_hostname(call: Call, connection: sa.Connection, server: Server, hostname: str | None) -> None:
    """Change the hostname of a locked server. Call `rename_ports` after the commit."""
    old, server.hostname = server.hostname.lower(), hostname or server.hostname
    if old == server.hostname.lower():
        return
    stored = [item for item in ATTACHMENTS.having(connection, "server_id", [server.id]) if item.kind == "port"]
    changed = [copy.copy(item) for item in stored if isinstance(item, PortAttachment)]
    for port in changed:
        former = (*(name for name in port.request.former_hostnames if name != old), old)
        port.request = msgspec.structs.replace(port.request, former_hostnames=former[-FORMER_HOSTNAMES_KEPT:])
        # The conductor checks the name only after this request has had its turn.
        port.recheck_at = max(port.recheck_at or 0, call.now + NAMING_SECONDS)
    ATTACHMENTS.save(connection, stored, changed)
    server.make_due(call.now)


def rename_ports(call: Call, server: Server) -> None:
    """`server` is the changed server. The one in `call` has the old hostname."""
    old, new = call.server.hostname.lower(), server.hostname.lower()
    if old == new or not server.vifs:
        return
    neutron, own = call.backend.networks.as_user(call.token), {vif.port_id for vif in server.vifs}
    try:
        for port in neutron.ports_of(server.id):
            if port.id in own and port.dns_name == old:
                neutron.update_port(port.id, {"dns_name": new})
    except (Refused, Unreachable) as error:
        LOG.warning("Server %s: a port's new DNS name could not be published: %s", server.id, error)


def _name(call: Call, server: Server, item: PortAttachment) -> str | None:
    neutron = call.backend.networks.as_user(call.token)
    owner = f"compute:{server.zone or server.pinned_zone or call.settings.default_zone}"
    fields = {"device_id": server.id, "device_owner": owner, "dns_name": server.hostname.lower()}
    if item.resource_id is None:
        return neutron.create_port(new_port_fields(item, server.project_id) | fields).id
    if (port := neutron.port(item.resource_id)) and not (port.device_id or port.dns_name):
        neutron.update_port(port.id, fields, revision=port.revision)
    return item.resource_id
