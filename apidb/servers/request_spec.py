"""The requirements for a server's next host, and the one place where a scheduler request is built from them."""

from collections.abc import Mapping, Sequence

from wharfinger.apidb.hosts.sites import Site
from wharfinger.apidb.records.claim import Claim
from wharfinger.apidb.records.server import Server
from wharfinger.common.abilities import Ability
from wharfinger.common.guest.disks import ephemeral_sizes_gb, local_disks
from wharfinger.common.model import DISK, Flavor, Image, Value, Vif, resources_of
from wharfinger.common.protocol.messages import CellScope, HostRequest, Purpose

# After an evacuation, an unshelve or a rebuild, a host that lacks the guest's machine type chooses another.
_KEEP_MACHINE = (Purpose.RESIZE, Purpose.MIGRATION, Purpose.LIVE_MIGRATION)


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
    # See `commands.Scheduled.party`.
    party: dict[str, int] | None = None
    evacuated_host_id: str | None = None
    # With the purpose REBUILD: `image` is for a rescue.
    rescues: bool = False
    cell_scope: CellScope = CellScope.OWN

    def request(
        self,
        server: Server,
        claims: Sequence[Claim] = (),
        sites: Mapping[str, Site] = {},
        *,
        has_volumes: bool = False,
        vifs: Sequence[Vif] | None = None,
        ports: int | None = None,
        request_id: str = "",
    ) -> HostRequest:
        """Build the request for a server that has these claims. `sites` must have the node of its current claim.

        The request excludes the nodes of its other claims. Real moves and dry runs all use this, so that a dry run
        asks the scheduler the same question. `vifs` and the number of `ports` are for a caller that knows more than
        the server shows.
        """
        current_claim = next((claim for claim in claims if claim.id == server.claim_id), None)
        source = sites[current_claim.node_id] if current_claim else None
        flavor, image = self.flavor or server.flavor, self.image or server.image
        stays = current_claim is not None and self.may_stay
        keeps_providers = stays or self.purpose is Purpose.REBUILD
        keeps_machine = self.rescues or self.purpose in _KEEP_MACHINE
        kept = current_claim.hardware if current_claim and keeps_machine else None
        return HostRequest(
            server_id=server.id,
            project_id=server.project_id,
            purpose=self.purpose,
            flavor=flavor,
            image=image,
            resources=resources_of(flavor, image),
            has_volumes=has_volumes,
            segments=tuple(sorted({vif.segments for vif in (server.vifs if vifs is None else vifs) if vif.segments})),
            maps_local_disks=bool(server.boot.local_disks),
            file_systems=() if self.rescues else _file_systems(server),
            ports=len(server.vifs) if ports is None else ports,
            machine_type=kept.machine_type if kept else None,
            availability_zone=self.zone,
            hints=server.boot.hints,
            group_id=server.group_id,
            host=self.host,
            node=self.node,
            forced=self.forced,
            cell=source.cell if source else None,
            cell_group=source.cell_group if source else None,
            cell_scope=possible_scope(self.cell_scope, server, source) if source else CellScope.OWN,
            source_node_id=current_claim.node_id if current_claim else None,
            source_host_id=current_claim.host_id if current_claim else None,
            source_hypervisor_type=source.hypervisor_type if source else None,
            storage_id=self.storage_id,
            reusable=_reusable(current_claim, source, server.flavor, flavor)
            if current_claim and source and stays
            else None,
            source_providers=_child_providers(current_claim) if current_claim and keeps_providers else {},
            failed_nodes=self.failed_nodes,
            occupied_nodes=tuple(sorted(claim.node_id for claim in claims if claim is not current_claim)),
            party=self.party,
            evacuated_host_id=self.evacuated_host_id,
            request_id=request_id,
        )


def possible_scope(wanted: CellScope, server: Server, source: Site) -> CellScope:
    """An image carries only the root disk, so a server with other data on its host stays among its cell's peers."""
    if wanted is not CellScope.ANY:
        return wanted
    flavor, image = server.flavor, server.image
    has_tpm = "hw:tpm_version" in flavor.extra_specs or "hw_tpm_version" in image.properties
    has_more = has_tpm or ephemeral_sizes_gb(local_disks(flavor, image, server.boot.local_disks))
    is_able = {Ability.SNAPSHOT, Ability.REBUILD} <= set(source.abilities)
    return CellScope.ANY if is_able and not has_more else CellScope.PEERS


def _file_systems(server: Server) -> tuple[str, ...]:
    """A move formats nothing, but a later rebuild on the same host does."""
    return tuple(sorted({disk.file_system for disk in server.boot.local_disks if disk.file_system}))


def _reusable(current_claim: Claim, site: Site, old: Flavor, new: Flavor) -> dict[str, int]:
    """The resources that a second claim on the server's current node would share with the first."""
    resized = any(getattr(old, size) != getattr(new, size) for size in ("root_gb", "ephemeral_gb", "swap_mb"))
    copies_disks = site.storage_id is None or (site.resizes_a_copy and resized)
    return {name: amount for name, amount in current_claim.totals.items() if not (name == DISK and copies_disks)}


def _child_providers(claim: Claim) -> dict[str, str]:
    return {name: key for key, share in claim.resources.items() if key != claim.node_id for name in share}
