"""What would be asked of the scheduler for a server, so that an operator can have the answer explained."""

import sqlalchemy as sa

from wharfinger.apidb.flavors import find_flavor
from wharfinger.apidb.hosts import load_sites
from wharfinger.apidb.records import Operation, Result, VmState
from wharfinger.apidb.servers import find_server, latest_operation
from wharfinger.apidb.shared_storage import surviving_storage
from wharfinger.apidb.tables import CLAIMS, MIGRATIONS
from wharfinger.common.actor import Runtime
from wharfinger.common.messages import Explain, Failure, Purpose
from wharfinger.conductor import waits
from wharfinger.conductor.account import Account, Turn
from wharfinger.conductor.events import Outbox
from wharfinger.conductor.settings import Settings
from wharfinger.conductor.wishes import Wish


def question(connection: sa.Connection, server_id: str, settings: Settings, runtime: Runtime) -> Explain | Failure:
    server = find_server(connection, server_id)
    if server is None:
        return Failure("The conductor's database has no such server.")
    claims = CLAIMS.having(connection, "server_id", [server_id])
    sites = load_sites(connection, [claim.node_id for claim in claims])
    # A node that its operation has claimed already is no obstacle to it.
    claims = [claim for claim in claims if claim.releasing or claim.id == server.claim_id]
    account = Account(Turn(runtime.now(), runtime.new_id, settings, sites, Outbox()), server, claims=claims)
    return Explain(_wish(connection, account, latest_operation(connection, server_id)).request(account))


def _wish(connection: sa.Connection, account: Account, last: Operation | None) -> Wish:
    """What its latest operation waits for, or failed to get. Otherwise, its next host."""
    server = account.server
    if last and last.wait and isinstance(wait := waits.load(last.wait), waits.Placed):
        return wait.wish
    for move in MIGRATIONS.having(connection, "id", [last.id] if last and last.result is Result.FAILED else []):
        if move.type is not Purpose.RESIZE:
            storage_id = surviving_storage(connection, server) if move.type is Purpose.EVACUATION else None
            return Wish(purpose=move.type, zone=server.pinned_zone, storage_id=storage_id)
        if flavor := find_flavor(connection, move.new_flavor_id):
            may_stay = account.settings.resize_in_place
            return Wish(purpose=move.type, zone=server.pinned_zone, flavor=flavor.for_server(), may_stay=may_stay)
    first = Purpose.UNSHELVE if server.vm_state is VmState.SHELVED_OFFLOADED else Purpose.BUILD
    return Wish(purpose=Purpose.MIGRATION if account.home else first, zone=server.pinned_zone)
