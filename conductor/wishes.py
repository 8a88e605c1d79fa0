"""What an operation wants of a host, and the request to the scheduler that follows from it."""

from wharfinger.common.messages import HostRequest, Purpose
from wharfinger.common.model import Flavor, Image, Value, resources_of
from wharfinger.conductor.account import Account
from wharfinger.conductor.holdings import reusable


class Wish(Value, frozen=True, kw_only=True):
    purpose: Purpose
    zone: str | None
    host: str | None = None
    node: str | None = None
    forced: bool = False
    failed_nodes: tuple[str, ...] = ()
    # None is the server's own.
    flavor: Flavor | None = None
    image: Image | None = None
    may_stay: bool = False
    storage_id: str | None = None
    party: dict[str, int] | None = None

    def request(self, account: Account) -> HostRequest:
        server, home = account.server, account.home
        flavor, image = self.flavor or server.flavor, self.image or server.image
        return HostRequest(
            server_id=server.id,
            project_id=server.project_id,
            purpose=self.purpose,
            flavor=flavor,
            image=image,
            resources=resources_of(flavor, image),
            has_volumes=any(item.is_volume and item.is_wanted for item in account.attachments),
            availability_zone=self.zone,
            hints=server.boot.hints,
            group_id=server.group_id,
            host=self.host,
            node=self.node,
            forced=self.forced,
            cell=account.site(home).cell if home else None,
            source_node_id=home.node_id if home else None,
            source_host_id=home.host_id if home else None,
            source_hypervisor_type=account.site(home).hypervisor_type if home else None,
            storage_id=self.storage_id,
            reusable=reusable(account, home, flavor) if home and self.may_stay else None,
            failed_nodes=self.failed_nodes,
            occupied_nodes=tuple(sorted(claim.node_id for claim in account.claims if claim is not home)),
            party=self.party,
            request_id=account.operation.request_id if account.operation else "",
        )
