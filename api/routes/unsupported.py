"""Nova's routes and actions that are not served, each with the refusal that it gets.

What Nova has removed is 410, as it is there. The rest is 501, since clients take 404 for "already gone".
"""

import falcon

from wharfinger.api.errors import NotSupported
from wharfinger.api.routing import Route
from wharfinger.api.versions import since, until
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.microversion import ALWAYS, Span

ACTION = "/servers/{server_id}/action"


def _paths(refusal: NotSupported, versions: Span, root: str, **methods: str) -> list[Route]:
    """Routes under `root`. Each keyword is an HTTP method with its space-separated subpaths; "." is `root` itself."""
    return [
        _row(refusal, versions, method, root + tail.removeprefix("."))
        for method, tails in methods.items()
        for tail in tails.split()
    ]


def _actions(refusal: NotSupported, versions: Span, path: str, names: str) -> list[Route]:
    return [_row(refusal, versions, "POST", path, name) for name in names.split()]


def _row(refusal: NotSupported, versions: Span, method: str, path: str, action: str | None = None) -> Route:
    return Route(method, path, refusal, versions, rule=None, action=action, status=refusal.status, lockable=False)


def _gone(feature: str) -> NotSupported:
    return NotSupported(feature, 410)


CHANGING_NODES = NotSupported("changing bare-metal nodes through the Compute API: ask ironic itself", 400)
OWN_NETWORKS = _gone("networks of its own")
_NETWORK_ACTIONS = "associate_host disassociate disassociate_host disassociate_project"

LEFT_OUT = [
    *_paths(
        NotSupported("snapshots of volumes on file shares"),
        ALWAYS,
        "/os-assisted-volume-snapshots",
        POST=".",
        DELETE="/{id}",
    ),
    *_paths(
        NotSupported("shares"), since("2.97"), "/servers/{server_id}/shares", GET=". /{id}", POST=".", DELETE="/{id}"
    ),
]
REMOVED = [
    *_paths(_gone("guest agent builds"), ALWAYS, "/os-agents", GET=".", POST=".", PUT="/{id}", DELETE="/{id}"),
    *_paths(
        _gone("routes for cells"),
        ALWAYS,
        "/os-cells",
        GET=". /capacities /detail /info /{id} /{id}/capacities",
        POST=". /sync_instances",
        PUT="/{id}",
        DELETE="/{id}",
    ),
    *_paths(_gone("root certificates"), ALWAYS, "/os-certificates", GET="/{id}", POST="."),
    *_paths(_gone("cloudpipe"), ALWAYS, "/os-cloudpipe", GET=".", POST=".", PUT="/{id}"),
    *_paths(OWN_NETWORKS, ALWAYS, "/os-fixed-ips", GET="/{id}"),
    *_actions(OWN_NETWORKS, ALWAYS, "/os-fixed-ips/{id}/action", "reserve unreserve"),
    *_paths(OWN_NETWORKS, ALWAYS, "/os-floating-ip-dns", GET=".", PUT="/{id}", DELETE="/{id}"),
    *_paths(OWN_NETWORKS, ALWAYS, "/os-floating-ip-dns/{id}/entries/{name}", GET=".", PUT=".", DELETE="."),
    *_paths(OWN_NETWORKS, ALWAYS, "/os-floating-ips-bulk", GET=". /{id}", POST=".", PUT="/{id}"),
    *_paths(OWN_NETWORKS, ALWAYS, "/os-fping", GET=". /{id}"),
    *_paths(OWN_NETWORKS, ALWAYS, "/os-networks", POST=". /add", DELETE="/{network_id}"),
    *_actions(OWN_NETWORKS, ALWAYS, "/os-networks/{network_id}/action", _NETWORK_ACTIONS),
    *_paths(OWN_NETWORKS, ALWAYS, "/os-security-group-default-rules", GET=". /{id}", POST=".", DELETE="/{id}"),
    *_paths(OWN_NETWORKS, ALWAYS, "/os-tenant-networks", POST=".", DELETE="/{network_id}"),
    *_paths(OWN_NETWORKS, ALWAYS, "/servers/{server_id}/os-virtual-interfaces", GET="."),
    *_paths(_gone("Xen's consoles"), ALWAYS, "/servers/{server_id}/consoles", GET=". /{id}", POST=".", DELETE="/{id}"),
    *_actions(_gone("resetNetwork, which only Xen had"), ALWAYS, ACTION, "resetNetwork"),
    *_paths(CHANGING_NODES, until("2.35"), "/os-baremetal-nodes", POST=".", DELETE="/{node_id}"),
    *_actions(CHANGING_NODES, until("2.35"), "/os-baremetal-nodes/{node_id}/action", "add_interface remove_interface"),
    # Nova says 400 for these, as it does for any kind of console that is not enabled.
    *_actions(NotSupported("RDP consoles", 400), until("2.5"), ACTION, "os-getRDPConsole"),
    *_paths(NotSupported("tokens of RDP consoles", 400), until("2.30"), "/os-console-auth-tokens", GET="/{token}"),
    *_actions(NotSupported("SPICE consoles", 400), until("2.5"), ACTION, "os-getSPICEConsole"),
]
ROUTES = [*LEFT_OUT, *REMOVED]


def no_route(req: falcon.Request, resp: falcon.Response, **_: object) -> None:
    raise HttpError(404, f"This cloud has no route {req.path[:255]}.")
