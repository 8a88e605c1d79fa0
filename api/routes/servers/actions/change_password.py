"""The action changePassword, which sets the administrator's password through the guest's agent."""

import sqlalchemy as sa

from wharfinger.api import public_keys
from wharfinger.api.call import Call
from wharfinger.api.routing import server_action
from wharfinger.api.server_changes import await_operation, new_id, with_locked_server
from wharfinger.api.validation.field_types import TEXT
from wharfinger.api.validation.schema import wrapped
from wharfinger.apidb.servers import commands, passwords
from wharfinger.apidb.servers.requests import LockedServer
from wharfinger.common.http.errors import HttpError
from wharfinger.common.properties import GUEST_AGENT

MAX_LENGTH = 1024


def change_password(call: Call, password: str) -> None:
    """As in Nova, the reply comes when the guest has the password."""
    # In a Linux guest, the agent passes it to chpasswd as part of a line.
    if len(password) > MAX_LENGTH or "\n" in password or "\0" in password:
        raise HttpError(400, f"adminPass must be one line of at most {MAX_LENGTH} characters, without a NUL.")

    def work(locked: LockedServer, _: sa.Connection) -> None:
        locked.accept(commands.ChangePassword(admin_password=password), new_id())
        if not GUEST_AGENT.of(locked.server.image.properties):
            raise HttpError(409, f"The guest has no agent, since the server's image lacks {GUEST_AGENT.names}=yes.")

    with_locked_server(call, work)
    if fault := await_operation(call, "the password was changed"):
        raise HttpError(409, f"Failed to set the password of instance {call.server.id}. {fault.message}")
    _store_for_owner(call, password)


def _store_for_owner(call: Call, password: str) -> None:
    """Replace what `os-server-password` shows, if the server's key can encrypt the password."""
    keypair = call.server.boot.keypair
    encrypted = public_keys.encrypt(keypair.public_key, password) if keypair else None
    if encrypted and len(encrypted) <= passwords.MAX_LENGTH:
        call.write(lambda connection: passwords.replace_password(connection, call.server.id, encrypted))


ROUTES = [
    server_action("changePassword", change_password, "os_compute_api:os-admin-password", wrapped("adminPass", TEXT))
]
