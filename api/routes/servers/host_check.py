"""Refusing a resize, cold migration, rebuild or rescue at once if the scheduler knows that no host suits it.

Such a failure leaves the server as it was, so a client that only watches its status, as Heat does, would not notice.
The check is only advice: the operation asks the scheduler again, and its claim decides.
"""

import sqlalchemy as sa
from msgspec.structs import replace

from wharfinger.api.call import Call
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.records.server import Server
from wharfinger.apidb.schema.tables import CLAIMS
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.request_spec import RequestSpec
from wharfinger.common.bus.interface import SCHEDULER
from wharfinger.common.concurrency.fair_pool import Busy
from wharfinger.common.errors import Unreachable
from wharfinger.common.guest.hardware import Requested
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import Image
from wharfinger.common.properties import DISK_BUS, FIRMWARE, RESCUE_BUS, Use
from wharfinger.common.protocol.messages import CellScope, DryRun, HostRequest, Proposal, Proposals, Purpose

ANSWER_SECONDS = 5.0


class HostCheck:
    """Create it before the transaction, because it calls the scheduler."""

    def __init__(self, call: Call, spec: RequestSpec) -> None:
        self._call = call
        self._refusal = None if call.server.task_state else _final_refusal(call, spec)

    @classmethod
    def of_move(cls, call: Call, command: commands.ColdMove) -> "HostCheck":
        spec = RequestSpec(
            purpose=Purpose.RESIZE if command.flavor else Purpose.MIGRATION,
            zone=call.server.pinned_zone,
            host=command.host,
            flavor=command.flavor,
            may_stay=bool(command.flavor) and call.settings.resize_in_place,
            cell_scope=command.cell_scope,
        )
        return cls(call, spec)

    @classmethod
    def of_rescue(cls, call: Call, image: Image) -> "HostCheck":
        """Ask as for a rebuild, from an image that has only the format, the bus and the firmware of this one."""
        requested = Requested(None, image, Use.RESCUE)
        used = {DISK_BUS: requested.get(RESCUE_BUS), FIRMWARE: requested.get(FIRMWARE)}
        image = replace(image, properties={row.keys[0]: value for row, value in used.items() if value})
        return cls(call, RequestSpec(purpose=Purpose.REBUILD, zone=None, image=image, rescues=True))

    def enforce(self, server: Server) -> None:
        """Call it last in the transaction, so that every other refusal comes first."""
        if self._refusal and server.claim_id == self._call.server.claim_id:
            raise no_valid_host(self._call, self._refusal.reason, self._refusal.details)


def cold_move_scope(call: Call) -> CellScope:
    return CellScope.ANY if call.may("compute:servers:resize:cross_cell") else CellScope.OWN


def no_valid_host(call: Call, reason: str, details: str) -> HttpError:
    """The details name hosts."""
    return HttpError(400, f"{reason} {details if call.is_admin else ''}".strip())


def _final_refusal(call: Call, spec: RequestSpec) -> Proposal | None:
    """None if the scheduler is silent or expects a host to become suitable: the operation then waits for that."""
    request = call.backend.database.snapshot(lambda connection: _request(connection, call.server, spec))
    proposal = propose(call, request) if request else None
    return proposal if proposal and not (proposal.node_ids or proposal.worth_waiting) else None


def propose(call: Call, request: HostRequest) -> Proposal | None:
    """The answer to a dry run, or None if the scheduler is silent."""
    try:
        with call.backend.fairness.scheduler_calls.holding(call.project_id, ANSWER_SECONDS):
            reply = call.backend.bus.call(SCHEDULER, DryRun((request,)), ANSWER_SECONDS)
    except (Unreachable, Busy):
        return None
    return next(iter(reply.proposals), None) if isinstance(reply, Proposals) else None


def _request(connection: sa.Connection, server: Server, spec: RequestSpec) -> HostRequest | None:
    claims = CLAIMS.having(connection, "server_id", [server.id])
    # Any other server is on no host or is being moved, so its state refuses the request.
    if [claim.id for claim in claims if not claim.releasing] != [server.claim_id]:
        return None
    sites = load_sites(connection, [claim.node_id for claim in claims])
    return spec.request(server, claims, sites, has_volumes=bool(server.volumes))
