"""Checks that each broker accepts the daemon's login, and which other daemons are on that bus."""

import contextlib
import ssl
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import amqp
from oslo_config import cfg

from wharfinger.apidb.hosts.cells import load_transport_urls
from wharfinger.cli.check.results import CheckResult, Severity, failed, ok, warning
from wharfinger.common.bus import in_process, rabbit
from wharfinger.common.bus import interface as topics
from wharfinger.common.config import options
from wharfinger.common.db.database import Database
from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.common.protocol.directions import Message
from wharfinger.common.protocol.messages import Ping

CONNECT_SECONDS = 10
ANSWER_SECONDS = 10
AMQP_PORT = 5672
# The topic that must have a listener on each daemon's bus.
PEERS = {"api": topics.CONDUCTOR, "scheduler": topics.CONDUCTOR, "conductor": topics.SCHEDULER}


def probe(conf: cfg.ConfigOpts, kind: str) -> Iterator[CheckResult]:
    url = conf.transport_url
    yield from (results := list(check_logins(conf, url)))
    if not any(login.severity is Severity.OK for login in results):
        return
    if kind == "cell" and ping(conf, url, topics.CONDUCTOR):
        yield failed("This is the top bus, for which a cell must hold no credential.")
    elif kind == "compute":
        yield from _probe_host_access(conf, url)
    elif kind in PEERS:
        yield _peer(conf, url, PEERS[kind])


def probe_cells(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    with contextlib.closing(Database.from_config(conf, options.API_DATABASE)) as database:
        try:
            urls = database.read(load_transport_urls)
        except Unreachable:
            yield warning("The cells were not checked, because the database is unreachable.")
            return
    if not urls:
        yield warning("There is no cell yet: run `wharfinger cell add`.")
    for cell, url in urls.items():
        try:
            results = list(check_logins(conf, url))
        except SetupError as error:
            results = [failed(str(error))]
        if any(login.severity is Severity.OK for login in results):
            results.append(_peer(conf, url, topics.CELL))
        yield from (CheckResult(severity, f"{cell}: {text}") for severity, text in results)


def accepts_login(conf: cfg.ConfigOpts, url: str) -> bool:
    return any(login.severity is Severity.OK for login in check_logins(conf, url))


def ping(conf: cfg.ConfigOpts, url: str, topic: str) -> Message | None:
    """Any answer, even a refusal, shows that a daemon listens."""
    with contextlib.closing(rabbit.RabbitBus(conf, url)) as bus, contextlib.suppress(Unreachable):
        return bus.call(topic, Ping(), ANSWER_SECONDS)
    return None


def _peer(conf: cfg.ConfigOpts, url: str, topic: str) -> CheckResult:
    if ping(conf, url, topic):
        return ok(f"wharfinger-{topic} answers.")
    return warning(f"No wharfinger-{topic} answers. Either none runs, or it is on another bus.")


def check_logins(conf: cfg.ConfigOpts, url: str) -> Iterator[CheckResult]:
    """Log in to each broker directly. oslo.messaging would retry forever, and skip a broken broker."""
    if url.startswith(in_process.SCHEME):
        yield warning("This bus exists only inside the process of `wharfinger up`, so it was not checked.")
        return
    for user, connection in _connections(conf, url):
        address, vhost = connection.host, connection.virtual_host
        tls = "over TLS" if connection.ssl else "without TLS"
        try:
            with connection:
                # A host may declare only what begins with its user's name. This queue goes with the connection.
                connection.channel().queue_declare(f"{user}.check-{uuid.uuid4().hex}", exclusive=True)
        except ssl.SSLError as error:
            yield failed(f"TLS with {address} failed: {getattr(error, 'verify_message', None) or error.reason}.")
        except (amqp.AccessRefused, amqp.exceptions.NotAllowed) as error:
            yield failed(f"{address} refuses the user {user} on the vhost {vhost}: {error.reply_text}")
        except (OSError, amqp.AMQPError) as error:
            yield failed(f"Cannot talk to {address} {tls}: {error}")
        else:
            yield ok(f"Logged in to the vhost {vhost} on {address}, {tls}.")
        finally:
            connection.collect()


def _probe_host_access(conf: cfg.ConfigOpts, url: str) -> Iterator[CheckResult]:
    """Try each kind of permission on a name that nothing uses, and look for the cell's queue."""
    name = f"check-{uuid.uuid4().hex}"
    attempts: dict[str, Callable[[Any], object]] = {
        "configure": lambda channel: channel.queue_declare(name, exclusive=True),
        "write": lambda channel: channel.basic_publish_confirm(amqp.Message(), routing_key=name),
        "read": lambda channel: channel.basic_get(f"no-{name}"),
    }
    for _, connection in _connections(conf, url):
        with contextlib.suppress(OSError, amqp.ConnectionError), connection:
            errors = {kind: _refusal(connection, attempt) for kind, attempt in attempts.items()}
            if extra := [kind for kind, error in errors.items() if not isinstance(error, amqp.AccessRefused)]:
                yield failed(f"This host's user may {' and '.join(extra)} queues that are not its own. Enrol it again.")
            elif _refusal(connection, lambda channel: channel.queue_declare(topics.REPORTS, passive=True)):
                yield warning("No wharfinger-cell has listened to hosts here. Check the cell and the conductor.")
            else:
                yield ok("This host's user can reach only its own queue and its cell's.")
            return


def _refusal(connection: amqp.Connection, attempt: Callable[[Any], object]) -> amqp.ChannelError | None:
    try:
        attempt(connection.channel())
    except (amqp.ChannelError, amqp.AccessRefused) as error:
        return error
    return None


def _connections(conf: cfg.ConfigOpts, url: str) -> Iterator[tuple[str, amqp.Connection]]:
    """For each broker of the URL: the user, and a connection that is not yet open."""
    parsed = rabbit.parse_url(conf, url)
    timeouts = dict.fromkeys(("connect_timeout", "read_timeout", "write_timeout"), CONNECT_SECONDS)
    for broker in parsed.hosts:
        name = f"[{broker.hostname}]" if ":" in broker.hostname else broker.hostname
        login = broker.username or "guest", broker.password or "guest"
        where = {"virtual_host": parsed.virtual_host or "/", "ssl": _tls(conf, broker.hostname)}
        yield login[0], amqp.Connection(f"{name}:{broker.port or AMQP_PORT}", *login, **where, **timeouts)


def _tls(conf: cfg.ConfigOpts, hostname: str) -> dict[str, Any] | bool:
    given = conf.oslo_messaging_rabbit
    files = {"ca_certs": given.ssl_ca_file, "certfile": given.ssl_cert_file, "keyfile": given.ssl_key_file}
    verified = {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": hostname}
    return {name: path for name, path in files.items() if path} | verified if given.ssl else False
