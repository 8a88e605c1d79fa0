"""A server's NUMA nodes. A flavor or an image that asks for any is refused, so no server has one."""

from wharfinger.api.call import Call
from wharfinger.api.routing import Document, Route
from wharfinger.api.versions import since


def show(call: Call) -> Document:
    return {"nodes": [], "pagesize_kb": None}


ROUTES = [Route("GET", "/servers/{server_id}/topology", show, since("2.78"), rule="compute:server:topology:index")]
