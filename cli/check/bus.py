"""Whether each broker lets the daemon in, and who else is on that bus."""

import contextlib
import ssl
from collections.abc import Iterator
from typing import Any

import amqp
from oslo_config import cfg

from wharfinger.apidb.hosts.cells import load_transport_urls
from wharfinger.cli.check.results import Grade, Verdict, failed, ok, warning
from wharfinger.common.bus import interface as topics
from wharfinger.common.bus import rabbit
from wharfinger.common.config import options
from wharfinger.common.db.database import Database
from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.common.protocol.messages import Message, Ping

CONNECT_SECONDS = 10
ANSWER_SECONDS = 10
AMQP_PORT = 5672
# Whom each daemon needs to find on its bus.
PEERS = {"api": topics.CONDUCTOR, "scheduler": topics.CONDUCTOR, "conductor": topics.SCHEDULER, "compute": topics.CELL}


def probe(conf: cfg.ConfigOpts, kind: str) -> Iterator[Verdict]:
    url = conf.transport_url
    yield from (verdicts := list(logins(conf, url)))
    if not any(login.grade is Grade.OK for login in verdicts):
        return
    if kind in ("cell", "compute") and ask(conf, url, topics.CONDUCTOR):
        yield failed("This is the top bus, for which a cell or host must hold no credential.")
    elif kind in PEERS:
        yield _peer(conf, url, PEERS[kind])


def probe_cells(conf: cfg.ConfigOpts) -> Iterator[Verdict]:
    with contextlib.closing(Database.from_config(conf, options.API_DATABASE)) as database:
        try:
            urls = database.read(load_transport_urls)
        except Unreachable:
            yield warning("They were not checked, for want of the database.")
            return
    if not urls:
        yield warning("There is no cell yet: run `wharfinger cell add`.")
    for cell, url in urls.items():
        try:
            verdicts = list(logins(conf, url))
        except SetupError as error:
            verdicts = [failed(str(error))]
        if any(login.grade is Grade.OK for login in verdicts):
            verdicts.append(_peer(conf, url, topics.CELL))
        yield from (Verdict(grade, f"{cell}: {text}") for grade, text in verdicts)


def lets_in(conf: cfg.ConfigOpts, url: str) -> bool:
    return any(login.grade is Grade.OK for login in logins(conf, url))


def ask(conf: cfg.ConfigOpts, url: str, topic: str) -> Message | None:
    """Any answer, even a refusal, shows that a daemon listens."""
    with contextlib.closing(rabbit.RabbitBus(conf, url)) as bus, contextlib.suppress(Unreachable):
        return bus.call(topic, Ping(), ANSWER_SECONDS)
    return None


def _peer(conf: cfg.ConfigOpts, url: str, topic: str) -> Verdict:
    if ask(conf, url, topic):
        return ok(f"wharfinger-{topic} answers.")
    return warning(f"No wharfinger-{topic} answers. Either none runs, or it is on another bus.")


def logins(conf: cfg.ConfigOpts, url: str) -> Iterator[Verdict]:
    """Directly, since oslo.messaging would try for ever, and pass over a broker that is broken."""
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
                # It goes with the connection.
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
