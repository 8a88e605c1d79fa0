"""/os-baremetal-nodes: ironic's nodes."""

import msgspec

from wharfinger.api.call import Call
from wharfinger.api.errors import NotSupported
from wharfinger.api.routes.proxies.passing import PROXIES, refusals
from wharfinger.api.routing import Document, Route
from wharfinger.clients.proxied import Node

RULE = "os_compute_api:os-baremetal-nodes"
# The node's property behind each field.
SIZES = {"cpus": "cpus", "memory_mb": "memory_mb", "disk_gb": "local_gb"}


def index(call: Call) -> Document:
    nodes = call.backend.proxied.nodes.find(_token(call), {"fields": ",".join(Node.__struct_fields__)})
    return {"nodes": [_describe(node) for node in nodes]}


@refusals()
def show(call: Call) -> Document:
    proxied, token = call.backend.proxied, _token(call)
    node = proxied.nodes.get(token, call.path["node_id"])
    interfaces = msgspec.to_builtins(list(proxied.node_ports.find(token, {"node": node.uuid})))
    return {"node": {**_describe(node), "instance_uuid": node.instance_uuid, "interfaces": interfaces}}


def _token(call: Call) -> str | None:
    if not call.backend.proxied.has_nodes:
        NotSupported("listing bare-metal nodes: its API has no [ironic] section")(call)
    return call.token if call.backend.proxied.ironic_checks_tokens else None


def _describe(node: Node) -> Document:
    sizes = {name: str(node.properties.get(key, 0)) for name, key in SIZES.items()}
    return {"id": node.uuid, "host": "IRONIC MANAGED", "task_state": node.provision_state, "interfaces": [], **sizes}


ROUTES = [
    Route("GET", "/os-baremetal-nodes", index, PROXIES, rule=f"{RULE}:list"),
    Route("GET", "/os-baremetal-nodes/{node_id}", show, PROXIES, rule=f"{RULE}:show"),
]
