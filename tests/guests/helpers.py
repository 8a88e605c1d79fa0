"""A cloud's metadata and consoles, as Neutron's proxy and a user's client reach them."""

import contextlib
import hmac
import re
from urllib.parse import parse_qs, urlsplit

from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from harness import Client
from harness.waiting import TIMEOUT

TYPES = {"vnc": "novnc", "serial": "serial"}


def metadata_service(cloud):
    return Client(f"http://127.0.0.1:{cloud.ports['metadata']}")


def signed(secret, server_id, project_id):
    signature = hmac.new(secret.encode(), server_id.encode(), "sha256").hexdigest()
    return {"X-Instance-ID": server_id, "X-Tenant-ID": project_id, "X-Instance-ID-Signature": signature}


def headers_for(cloud, server):
    return signed(
        cloud.config("metadata")["neutron"]["metadata_proxy_shared_secret"], server["id"], server["tenant_id"]
    )


def ask_console(user, server_id, protocol="serial", **options):
    body = {"remote_console": {"protocol": protocol, "type": TYPES[protocol]}}
    return user.compute.post(f"/servers/{server_id}/remote-consoles", body, **options)


def console_url(user, server_id, protocol="serial"):
    return ask_console(user, server_id, protocol, expect=200).json()["remote_console"]["url"]


def token_in(url):
    return re.search(r"wfc-\w+", url)[0]


def open_console(url, **options):
    """For a page's URL, it connects where noVNC would."""
    parts = urlsplit(url)
    if parts.scheme.startswith("http"):
        url = f"{parts.scheme.replace('http', 'ws')}://{parts.netloc}/{parse_qs(parts.query)['path'][0]}"
    return connect(url, proxy=None, open_timeout=TIMEOUT, **options)


def status_of(url, **options):
    try:
        with open_console(url, **options):
            return 101
    except InvalidStatus as refused:
        return refused.response.status_code


def read_until(console, ending, timeout=TIMEOUT):
    seen = b""
    while ending not in seen:
        seen += console.recv(timeout)
    return seen


def why_closed(console):
    """Waits until the proxy closes it."""
    with contextlib.suppress(ConnectionClosed):
        while True:
            console.recv(TIMEOUT)
    return console.close_reason
