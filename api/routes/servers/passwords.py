"""The password that a guest has stored through the metadata service. Only its owner's private key can read it."""

from wharfinger.api.call import Call
from wharfinger.api.routing import Document, Route
from wharfinger.apidb.servers.passwords import clear_password, find_password


def show(call: Call) -> Document:
    return {"password": call.read(find_password, call.server.id)}


def clear(call: Call) -> None:
    call.write(lambda connection: clear_password(connection, call.server.id))


PATH = "/servers/{server_id}/os-server-password"
RULE = "os_compute_api:os-server-password"
ROUTES = [
    Route("GET", PATH, show, rule=f"{RULE}:show"),
    # The guest keeps its password, so a lock has nothing to guard.
    Route("DELETE", PATH, clear, rule=f"{RULE}:clear", status=204, lockable=False),
]
