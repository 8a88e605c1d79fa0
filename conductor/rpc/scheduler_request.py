"""Building the scheduler request for a server, so that an operator can have the scheduler's answer explained."""

import sqlalchemy as sa

from wharfinger.apidb.catalog.flavors import find_flavor
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.hosts.shared_storage import surviving_storage
from wharfinger.apidb.records.operation import Operation, Result
from wharfinger.apidb.records.server import Server, VmState
from wharfinger.apidb.schema.tables import CLAIMS, MIGRATIONS
from wharfinger.apidb.servers.queries import find_server, latest_operation
from wharfinger.apidb.servers.request_spec import RequestSpec
from wharfinger.common.protocol.messages import CellScope, Explain, Failure, Purpose
from wharfinger.conductor.engine import waits
from wharfinger.conductor.engine.settings import Settings


def build_request(connection: sa.Connection, server_id: str, settings: Settings) -> Explain | Failure:
    server = find_server(connection, server_id)
    if server is None:
        return Failure("The conductor's database has no such server.")
    claims = CLAIMS.having(connection, "server_id", [server_id])
    sites = load_sites(connection, [claim.node_id for claim in claims])
    # Ignore the claims of the current operation, so that they do not exclude their nodes.
    claims = [claim for claim in claims if claim.releasing or claim.id == server.claim_id]
    spec = _request_spec(connection, server, latest_operation(connection, server_id), settings)
    return Explain(spec.request(server, claims, sites, has_volumes=bool(server.volumes)))


def _request_spec(connection: sa.Connection, server: Server, last: Operation | None, settings: Settings) -> RequestSpec:
    """The request that the latest operation waits on or failed with.

    Otherwise, a request for the server's next host.
    """
    if last and last.wait and isinstance(wait := waits.load(last.wait), waits.AwaitHost):
        return wait.spec
    for move in MIGRATIONS.having(connection, "id", [last.id] if last and last.result is Result.FAILED else []):
        if move.type is not Purpose.RESIZE:
            storage_id = surviving_storage(connection, server) if move.type is Purpose.EVACUATION else None
            scope = CellScope.OWN if move.type is Purpose.MIGRATION else CellScope.PEERS
            return RequestSpec(purpose=move.type, zone=server.pinned_zone, storage_id=storage_id, cell_scope=scope)
        if flavor := find_flavor(connection, move.new_flavor_id):
            may_stay = settings.resize_in_place
            return RequestSpec(
                purpose=move.type, zone=server.pinned_zone, flavor=flavor.for_server(), may_stay=may_stay
            )
    first = Purpose.UNSHELVE if server.vm_state is VmState.SHELVED_OFFLOADED else Purpose.BUILD
    return RequestSpec(purpose=Purpose.MIGRATION if server.claim_id else first, zone=server.pinned_zone)
