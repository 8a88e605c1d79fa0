"""Checks the image gateway: its keys and roles, and that it accepts the conductor's tickets."""

import contextlib
import uuid
from collections.abc import Iterator
from urllib.parse import urlsplit

import sqlalchemy as sa
from oslo_config import cfg

from wharfinger.apidb.hosts import enrolments
from wharfinger.cli.check.results import CheckResult, failed, ok, warning
from wharfinger.clients.image_gateway import Forbidden, GatewayClient, HeldTickets
from wharfinger.clients.neighbour import Neighbour
from wharfinger.common.config import options
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol import image_tickets
from wharfinger.common.reachability import is_loopback
from wharfinger.conductor.cells import image_access
from wharfinger.conductor.options import load_settings


def probe_gateway(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    keys = image_tickets.checked_keys(conf.image_gateway.ticket_keys)
    yield ok(f"It accepts tickets that are signed with {len(keys)} key(s).")
    try:
        Neighbour(conf, "glance", "v2").require_role("admin")
    except Unreachable as error:
        yield warning(f"{error} Another role works only if Glance's policy makes it an administrator.")


def probe_host(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    GatewayClient(conf, HeldTickets())
    yield ok("This host has no Glance login. Its orders will name the image gateway.")


def probe_tickets(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    """Ask about an image that does not exist, which tests the URL, the key and the gateway's login."""
    settings, image_id, tickets = load_settings(conf), str(uuid.uuid4()), HeldTickets()
    url = settings.image_gateway_url
    if urlsplit(url).scheme == "http" and not is_loopback(urlsplit(url).hostname or ""):
        yield warning(f"{url} has no TLS, so tickets and images cross the network unencrypted.")
    with contextlib.closing(Database.from_config(conf, options.API_DATABASE)) as database:
        host_id, now = database.read(_any_host), database.now()
    tickets.add(image_access.grant(settings, image_id, host_id or image_id, now, image_tickets.Right.WATCH))
    try:
        GatewayClient(conf, tickets).size_of(image_id)
    except LookupError:
        yield ok(f"The image gateway at {url} accepts this conductor's tickets, and reaches Glance.")
    except Forbidden as error:
        # The gateway looks for the host only after it has accepted the signature.
        if image_tickets.NOT_ENROLLED in str(error):
            yield ok(f"The image gateway at {url} accepts this conductor's key.")
        else:
            yield failed(str(error))
    except Unreachable as error:
        yield warning(f"Hosts get no images while this lasts. {error}")


def _any_host(connection: sa.Connection) -> str | None:
    return next((enrolment.host_id for enrolment in enrolments.load(connection) if enrolment.public_key), None)


PROBES = {"images": probe_gateway, "conductor": probe_tickets, "compute": probe_host}
