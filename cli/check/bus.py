"""Checks that each broker accepts the daemon's login, and which other daemons are on that bus."""

import contextlib
import ssl
from collections.abc import Iterator
from typing import Any

import amqp
from oslo_config import cfg

from wharfinger.apidb.hosts.cells import load_transport_urls
from wharfinger.cli.check.results import CheckResult, Severity, failed, ok, warning
from wharfinger.common.bus import interface as topics
from wharfinger.common.bus import rabbit
from wharfinger.common.config import options
from wharfinger.common.db.database import Database
from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.common.protocol.directions import Message
from wharfinger.common.protocol.messages import Ping

CONNECT_SECONDS = 10
ANSWER_SECONDS = 10
AMQP_PORT = 5672
# The topic that must have a listener on each daemon's bus.
PEERS = {"api": topics.CONDUCTOR, "scheduler": topics.CONDUCTOR, "conductor": topics.SCHEDULER, "compute": topics.CELL}


def probe(conf: cfg.ConfigOpts, kind: str) -> Iterator[CheckResult]:
    url = conf.transport_url
    yield from (results := list(check_logins(conf, url)))
    if not any(login.severity is Severity.OK for login in results):
        return
    if kind in ("cell", "compute") and ping(conf, url, topics.CONDUCTOR):
        yield failed("This is the top bus, for which a cell or host must hold no credential.")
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
    parsed = rabbit.parse_url(conf, url)
    vhost = parsed.virtual_host or "/"
    for broker in parsed.hosts:
        name = f"[{broker.hostname}]" if ":" in broker.hostname else broker.hostname
        address, tls = f"{name}:{broker.port or AMQP_PORT}", _tls(conf, broker.hostname)
        login = broker.username or "guest", broker.password or "guest"
        timeouts = dict.fromkeys(("connect_timeout", "read_timeout", "write_timeout"), CONNECT_SECONDS)
        connection = amqp.Connection(address, *login, virtual_host=vhost, ssl=tls, **timeouts)
        try:
            with connection:
                # An exclusive queue is deleted when the connection closes.
                connection.channel().queue_declare(exclusive=True)
        except ssl.SSLError as error:
            yield failed(f"TLS with {address} failed: {getattr(error, 'verify_message', None) or error.reason}.")
        except (amqp.AccessRefused, amqp.exceptions.NotAllowed) as error:
            yield failed(f"{address} refuses the user {login[0]} on the vhost {vhost}: {error.reply_text}")
        except (OSError, amqp.AMQPError) as error:
            yield failed(f"Cannot talk to {address} {'over' if tls else 'without'} TLS: {error}")
        else:
            yield ok(f"Logged in to the vhost {vhost} on {address}, {'over' if tls else 'without'} TLS.")
        finally:
            connection.collect()


def _tls(conf: cfg.ConfigOpts, hostname: str) -> dict[str, Any] | bool:
    given = conf.oslo_messaging_rabbit
    files = {"ca_certs": given.ssl_ca_file, "certfile": given.ssl_cert_file, "keyfile": given.ssl_key_file}
    verified = {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": hostname}
    return {name: path for name, path in files.items() if path} | verified if given.ssl else False
