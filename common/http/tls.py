"""HTTPS for the APIs."""

import contextlib
import errno
import socket
import ssl
from collections.abc import Callable
from typing import Any

from cheroot.makefile import MakeFile
from oslo_config import cfg

from wharfinger.common.errors import SetupError

SECTION = "ssl"
OPTIONS = [
    cfg.StrOpt("cert_file", help="A PEM certificate, followed by its chain. With it the API speaks only HTTPS."),
    cfg.StrOpt("key_file", help="Its private key, with no passphrase. Unset, it is in `cert_file`."),
]
HANDSHAKE_SECONDS = 10


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTIONS, SECTION)


def server_context(conf: cfg.ConfigOpts) -> ssl.SSLContext | None:
    given = conf[SECTION]
    if not given.cert_file:
        if given.key_file:
            raise SetupError(f"[{SECTION}] key_file needs cert_file.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without a password, OpenSSL would ask for one at the terminal.
        context.load_cert_chain(given.cert_file, given.key_file or None, password="")
    except ssl.SSLError as error:
        problem = "must hold a PEM certificate and its own key, with no passphrase"
        raise SetupError(f"[{SECTION}] cert_file and key_file {problem}.") from error
    except OSError as error:
        raise SetupError(f"[{SECTION}] cert_file or key_file cannot be read: {error.strerror}.") from error
    return context


class Adapter:
    """Cheroot's own shakes hands on the thread that accepts, where one silent client would hold up all others."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        self.makefile: Callable[..., Any] = MakeFile

    def bind(self, listener: socket.socket) -> socket.socket:
        return listener

    def wrap(self, client: socket.socket) -> tuple[ssl.SSLSocket, dict[str, str]]:
        try:
            return self._context.wrap_socket(client, server_side=True, do_handshake_on_connect=False), {"HTTPS": "on"}
        except OSError as error:
            # The client has gone already. Cheroot passes over only some of the errors that say so.
            raise ConnectionAbortedError(errno.ECONNABORTED, "The client has gone.") from error


def shake_hands(client: socket.socket) -> bool:
    """Whether the connection is fit for a request."""
    if not isinstance(client, ssl.SSLSocket) or client.version():
        return True
    usual = client.gettimeout()
    with contextlib.suppress(OSError):
        client.settimeout(HANDSHAKE_SECONDS)
        client.do_handshake()
        client.settimeout(usual)
        return True
    return False
