"""Remote consoles. A token is announced to the server's host, recorded as a hash, and given to the user in a URL."""

import functools
from urllib.parse import urlencode

import sqlalchemy as sa

from wharfinger.api import host_calls
from wharfinger.api.call import Call
from wharfinger.api.errors import NotSupported
from wharfinger.api.routing import Document, Route
from wharfinger.api.validation.checks import Choice
from wharfinger.api.validation.schema import Field, Object, Query, wrapped
from wharfinger.api.versions import since, until
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.tables import CLAIMS
from wharfinger.apidb.servers.console_tokens import Grant, add_grant, find_grant
from wharfinger.common.abilities import Ability
from wharfinger.common.consoles import Console, ConsoleGrant, hash_of, new_token
from wharfinger.common.http.errors import HttpError
from wharfinger.common.protocol.messages import GuestInfoKind

RULE = "os_compute_api:os-remote-consoles"
# By protocol and type.
SUPPORTED = {("vnc", "novnc"): Console.VNC, ("serial", "serial"): Console.SERIAL}
# Each action's protocol, and the types that it may name.
ACTIONS = {
    "os-getVNCConsole": ("vnc", ("novnc", "xvpvnc")),
    "os-getSerialConsole": ("serial", ("serial",)),
}
# In the order in which microversions added them.
PROTOCOLS = ("vnc", "serial", "spice", "rdp", "mks")
TYPES = ("novnc", "xvpvnc", "serial", "spice-html5", "rdp-html5", "webmks", "spice-direct")


class RemoteConsole(Object):
    protocol = Field(Choice(PROTOCOLS[:-1]), required=True).changed("2.8", Choice(PROTOCOLS))
    type = Field(Choice(TYPES[:-2]), required=True).changed("2.8", Choice(TYPES[:-1])).changed("2.99", Choice(TYPES))


class NoParameters(Query, strict=since("2.99")):
    pass


def create(call: Call, body: RemoteConsole) -> Document:
    return {"remote_console": {**body.as_dict(), "url": _url(call, body.protocol, body.type)}}


def create_by_action(call: Call, kind: str, protocol: str) -> Document:
    return {"console": {"type": kind, "url": _url(call, protocol, kind)}}


def show_token(call: Call, _: NoParameters) -> Document:
    grant = call.read(find_grant, call.path["token"], call.now)
    if grant is None:
        raise HttpError(404, "Token not found")
    place = {"host": grant.gate.address, "port": grant.gate.port, "internal_access_path": None}
    return {"console": {"instance_uuid": grant.server_id, **place}}


def _url(call: Call, protocol: str, kind: str) -> str:
    console = SUPPORTED.get((protocol, kind))
    if console is None or not (base := call.settings.consoles.base_urls.get(console)):
        raise HttpError(400, f"Unavailable console type {kind} for the protocol {protocol}.")
    query = urlencode({"token": _issue_token(call, console)})
    if console is Console.VNC:
        # noVNC's page connects to the path that it is given.
        query = urlencode({"path": f"?{query}"})
    return f"{base}{'&' if '?' in base else '?'}{query}"


def _issue_token(call: Call, console: Console) -> str:
    server, settings, token = call.server, call.settings.consoles, new_token()
    if server.claim_id is None or server.vm_state in (VmState.BUILDING, VmState.SOFT_DELETED):
        raise HttpError(409, f"Instance {server.id} is not ready: it is in vm_state {server.vm_state}.")
    if call.read(_lacks_console_support, server.claim_id):
        raise HttpError(400, f"The server's host has a driver that cannot {Ability.CONSOLE.phrase}.")
    cannot = f"Cannot 'get_{console}_console' instance {server.id} while it is in"
    if server.task_state in ("deleting", "migrating"):
        raise HttpError(409, f"{cannot} task_state {server.task_state}")
    if not server.power.live:
        raise HttpError(409, f"{cannot} power_state {server.power}")
    requested = ConsoleGrant(console=console, token_hash=hash_of(token), seconds=settings.token_seconds)
    gate = host_calls.read(call, GuestInfoKind.GATE, requested).gate
    if gate is None:
        NotSupported("remote consoles of this kind of server")(call)
    grant = Grant(
        id=requested.token_hash,
        server_id=server.id,
        claim_id=server.claim_id,
        console=console,
        gate=gate,
        expires_at=call.now + requested.seconds,
        ends_sessions=settings.ends_sessions,
    )
    call.write(lambda connection: add_grant(connection, grant, call.now))
    return token


def _lacks_console_support(connection: sa.Connection, claim_id: str) -> bool:
    sites = load_sites(connection, [claim.node_id for claim in CLAIMS.having(connection, "id", [claim_id])])
    return any(Ability.CONSOLE not in site.abilities for site in sites.values())


ROUTES = [
    Route(
        "POST",
        "/servers/{server_id}/remote-consoles",
        create,
        since("2.6"),
        rule=RULE,
        body=wrapped("remote_console", RemoteConsole),
        lockable=False,
    ),
    *(
        Route(
            "POST",
            "/servers/{server_id}/action",
            functools.partial(create_by_action, protocol=protocol),
            until("2.5"),
            action=action,
            rule=RULE,
            body=wrapped("type", Choice(types)),
            lockable=False,
        )
        for action, (protocol, types) in ACTIONS.items()
    ),
    Route(
        "GET",
        "/os-console-auth-tokens/{token}",
        show_token,
        since("2.31"),
        rule="os_compute_api:os-console-auth-tokens",
        query=NoParameters,
    ),
]
