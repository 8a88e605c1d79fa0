"""The stored data of an operation that looks for a host, and tries another host after a failure."""

from typing import TYPE_CHECKING, Any

from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.claim import FenceEvidence
from wharfinger.apidb.records.server import Fault
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.request_spec import RequestSpec
from wharfinger.common.protocol.messages import Purpose
from wharfinger.conductor.engine.step_context import StepContext


class HostSearch(commands.Scheduled):
    if TYPE_CHECKING:
        # Each operation declares this field itself, because only one base of a Struct can add fields.
        fault: Fault | None = None

    def request_spec(self, purpose: Purpose, zone: str | None, **more: Any) -> RequestSpec:
        more |= {"host": self.host, "node": self.node, "forced": self.forced, "party": self.party}
        more |= {"failed_nodes": tuple(self.failed_nodes), "cell_scope": self.cell_scope}
        return RequestSpec(purpose=purpose, zone=zone, **more)

    def record_fault(self, fault: Fault | None) -> None:
        earlier = self.fault
        if not (earlier and fault):
            self.fault = earlier or fault
            return
        # The first cause comes first, because "no valid host" is often only its consequence.
        message = earlier.message
        if fault.message not in message:
            message += f" The next attempt failed too: {fault.message}"
        self.fault = Fault(code=fault.code, message=message, details=f"{earlier.details}\n{fault.details}".strip())

    def release_destination(self, ctx: StepContext[Any]) -> bool:
        """Release the claim on the host that has just failed. Returns whether to try another host."""
        self.record_fault(ctx.fault)
        self.failed_nodes.append(ctx.destination.node_id)
        ctx.release(ctx.destination)
        request_at_fault = ctx.fault is not None and ctx.fault.code < 500 and not ctx.fault.host_specific
        bound = self.host or self.node or self.party is not None
        return not (request_at_fault or bound) and len(self.failed_nodes) < ctx.settings.max_attempts


def abandon_destination(ctx: StepContext[Any]) -> str:
    """Handle an evacuation of a server that has no guest yet. Returns the ID of the host that it leaves."""
    claim = ctx.destination
    # A host that is up again has to destroy the guest itself.
    if ctx.state.reach(ctx.state.site(claim)) is not Reach.UP:
        ctx.fence(claim, FenceEvidence.EVACUATED)
    ctx.release(claim)
    ctx.set_shown_host(None)
    ctx.finish_signal()
    return claim.host_id
