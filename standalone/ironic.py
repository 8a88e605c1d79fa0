"""Using an existing ironic from `wharfinger up`. A single host manages all nodes; several hosts get one shard each."""

import importlib.util
import socket
import urllib.parse

from wharfinger.common.errors import SetupError
from wharfinger.standalone.layout import Layout

LIST_SECONDS = 2
CONNECT_SECONDS = 10


def check(url: str | None, *, first_run: bool) -> None:
    """Check the URL. On the first run an unreachable address is probably a typing mistake; later runs wait for it."""
    if not importlib.util.find_spec("openstack"):
        raise SetupError("The ironic driver needs openstacksdk. Install wharfinger[ironic].")
    host, port = _address(url or "")
    if first_run:
        try:
            socket.create_connection((host, port), CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            raise SetupError(f"Nothing answers at --ironic-url {url}: {error}.") from None


def compute_options(layout: Layout, host: str) -> dict[str, dict[str, str]]:
    """Credentials in local.conf take the place of `none`."""
    shard = {"shard": host} if len(layout.hosts) > 1 else {}
    endpoint = {"auth_type": "none", "endpoint_override": layout.ironic_url or ""}
    return {"ironic": {**endpoint, "list_interval": str(LIST_SECONDS), **shard}}


def first_steps(layout: Layout) -> str:
    shards = "  # Each host takes the nodes whose shard is its name: host1, host2...\n" if len(layout.hosts) > 1 else ""
    zeros = " ".join(f"--property resources:{name}=0" for name in ("VCPU", "MEMORY_MB", "DISK_GB"))
    return (
        f"{shards}  # For nodes of the resource class `baremetal`:\n"
        f"  openstack flavor create metal --disk 10 --property resources:CUSTOM_BAREMETAL=1 \\\n    {zeros}\n"
        "  openstack server create --image demo --flavor metal --network private --wait bm1\n"
    )


def _address(url: str) -> tuple[str, int]:
    form = SetupError("--ironic-url must have the form http://HOST:PORT. Credentials go in local.conf, under [ironic].")
    try:
        parts = urllib.parse.urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:
        raise form from None
    plain = url.isprintable() and " " not in url and "@" not in parts.netloc and not (parts.query or parts.fragment)
    if not (plain and parts.scheme in ("http", "https") and parts.hostname and port):
        raise form
    return parts.hostname, port
