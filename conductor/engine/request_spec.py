"""An operation's requirements for a host, and the scheduler request that is built from them."""

from wharfinger.common.model import Flavor, Image, Value, resources_of
from wharfinger.common.protocol.messages import HostRequest, Purpose
from wharfinger.conductor.engine.allocations import reusable
from wharfinger.conductor.engine.server_state import ServerState


class RequestSpec(Value, frozen=True, kw_only=True):
    purpose: Purpose
    zone: str | None
    host: str | None = None
    node: str | None = None
    forced: bool = False
    failed_nodes: tuple[str, ...] = ()
    # None means the server's current flavor or image.
    flavor: Flavor | None = None
    image: Image | None = None
    # Whether the server's current node is a candidate.
    may_stay: bool = False
    storage_id: str | None = None
    # See `HostSearch.party`.
    party: dict[str, int] | None = None

    def request(self, state: ServerState) -> HostRequest:
        server, home = state.server, state.home
        flavor, image = self.flavor or server.flavor, self.image or server.image
        return HostRequest(
            server_id=server.id,
            project_id=server.project_id,
            purpose=self.purpose,
            flavor=flavor,
            image=image,
            resources=resources_of(flavor, image),
            has_volumes=any(item.is_volume and item.is_wanted for item in state.attachments),
            availability_zone=self.zone,
            hints=server.boot.hints,
            group_id=server.group_id,
            host=self.host,
            node=self.node,
            forced=self.forced,
            cell=state.site(home).cell if home else None,
            source_node_id=home.node_id if home else None,
            source_host_id=home.host_id if home else None,
            source_hypervisor_type=state.site(home).hypervisor_type if home else None,
            storage_id=self.storage_id,
            reusable=reusable(state, home, flavor) if home and self.may_stay else None,
            failed_nodes=self.failed_nodes,
            occupied_nodes=tuple(sorted(claim.node_id for claim in state.claims if claim is not home)),
            party=self.party,
            request_id=state.operation.request_id if state.operation else "",
        )
