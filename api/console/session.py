"""Relaying one user's websocket to the console port of the guest's host."""

import asyncio
import contextlib
import functools
import hashlib
import ssl

from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed

from wharfinger.apidb.servers.console_tokens import Grant, is_server_on_same_claim
from wharfinger.common.concurrency import background_loop
from wharfinger.common.consoles import ADMITTED, GatewayAddress
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable

CONNECT_SECONDS = 10
RECHECK_SECONDS = 3
CHUNK_BYTES = 64 * 1024


class SessionEnded(Exception):
    """The proxy ends the session. The message is shown to the user."""


async def connect(gate: GatewayAddress, token: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Raises Unreachable, with the reason for the log."""
    where = f"{gate.address!r} port {gate.port}"
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(gate.address, gate.port, ssl=_unverified_context())
            with contextlib.ExitStack() as stack:
                stack.callback(writer.close)
                certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
                if hashlib.sha256(certificate).hexdigest() != gate.fingerprint:
                    raise Unreachable(f"{where} has another certificate than the server's host.")
                writer.write(f"{token}\n".encode())
                if await reader.read(1) != ADMITTED:
                    raise Unreachable(f"The host at {where} would not open it. Its log says why.")
                stack.pop_all()
                return reader, writer
    except (OSError, ValueError) as error:
        raise Unreachable(f"{where}: {str(error) or 'no answer'}") from error


async def relay(
    user: ServerConnection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, grant: Grant, database: Database
) -> str:
    """Copy data in both directions until the session ends. Return the reason."""

    async def to_guest() -> None:
        async for message in user:
            writer.write(message.encode() if isinstance(message, str) else message)
            await writer.drain()

    async def to_user() -> None:
        while chunk := await reader.read(CHUNK_BYTES):
            await user.send(chunk)
        raise ConnectionResetError

    try:
        await background_loop.until_one_ends(to_guest(), to_user(), _watch(grant, database))
    except SessionEnded as ended:
        return str(ended)
    except OSError:
        return "The host has closed the console."
    except ConnectionClosed:
        return "The user's connection broke."
    return "The user has left."


async def _watch(grant: Grant, database: Database) -> None:
    """End the session when its token no longer applies.

    The host cannot do this: if it is cut off from its cell, it keeps running the guest of a deleted server.
    """
    while True:
        await asyncio.sleep(RECHECK_SECONDS)
        if grant.ends_sessions and database.now() >= grant.expires_at:
            raise SessionEnded("The token has expired.")
        # Keep the console open while the database is down, when it may be needed most.
        with contextlib.suppress(Unreachable):
            if not await asyncio.to_thread(
                database.read, lambda connection: is_server_on_same_claim(connection, grant)
            ):
                raise SessionEnded("The server has moved or is deleted.")


@functools.cache
def _unverified_context() -> ssl.SSLContext:
    """A TLS context that does not verify certificates. The caller checks the fingerprint instead."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    return context
