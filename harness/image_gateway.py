"""Using a cloud's image gateway as a host does."""

import time
from pathlib import Path

from harness import Cloud
from wharfinger.clients.image_gateway import GatewayClient, HeldTickets
from wharfinger.common.config import loading
from wharfinger.common.protocol import image_tickets
from wharfinger.common.protocol.image_tickets import ImageAccess, Right


def access(cloud: Cloud, image_id: str, *, host: str = "host1", url: str = "", key: str = "") -> ImageAccess:
    """As the conductor gives it, but with every right. `host` is a name or an ID."""
    given = cloud.config("conductor")["image_gateway"]
    key, host_id = key or given["ticket_keys"], cloud.host_ids().get(host, host)
    tickets = tuple(image_tickets.issue(key, right, image_id, host_id, time.time()) for right in Right)
    return ImageAccess(url=url or given["url"], tickets=tickets)


def client(given: ImageAccess, cafile: Path | None = None) -> GatewayClient:
    conf, tickets = loading.load("host", ["--config-file=/dev/null"]), HeldTickets()
    conf.set_override("cafile", cafile and str(cafile), "image_gateway")
    tickets.add(given)
    return GatewayClient(conf, tickets)
