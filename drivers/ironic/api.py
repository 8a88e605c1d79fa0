"""A client for ironic's API. Every call returns a result, or raises Refused or HypervisorUnavailable.

Requests use openstacksdk's proxy and not its resources, which retry a write without checking who owns the node by then.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import keystoneauth1.exceptions
import keystoneauth1.loading
import keystoneauth1.session
import msgspec
import openstack.connection
import openstack.exceptions
import requests
from oslo_config import cfg

from wharfinger.common.errors import SetupError
from wharfinger.common.http import auth_rate_limit, ca_bundle
from wharfinger.drivers.base import HypervisorUnavailable
from wharfinger.drivers.ironic.machine import Machine, Nic
from wharfinger.drivers.ironic.options import MAX_CONCURRENT_BUILDS, SECTION

T = TypeVar("T")

# The first with shards, that of ironic 21.4 (2023.1).
MICROVERSION = "1.82"
# From this one on a node has `instance_name`, which ironic fills in by itself and clears only in an undeploy.
NAMING_VERSION = (1, 104)
FIELDS = ",".join(Machine.__struct_fields__)
MAX_MESSAGE_LENGTH = 500
# Ironic has no error codes, and 409 also stands for conflicts that no wait will end.
TRANSIENT_CONFLICTS = ("is locked by host", "state transition is in progress")


class Refused(Exception):
    """Ironic did not carry out the request. Its message is for the operator: it names hosts and addresses."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


class Busy(Refused):
    """The node is locked, or its conductor has no room for more work."""


class Api:
    """It is thread-safe, and connects on first use."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        if not conf.ironic.auth_type:
            raise SetupError(f"[{SECTION}] auth_type must be set: `password` for Keystone, `http_basic` or `none`.")
        if conf.ironic.auth_type in ("none", "http_basic") and not (
            conf.ironic.endpoint_override or conf.ironic.endpoint
        ):
            raise SetupError(f"[{SECTION}] endpoint_override must be set, since there is no catalog.")
        if not conf.ironic.timeout or conf.ironic.timeout < 0:
            raise SetupError(f"[{SECTION}] timeout must be more than 0.")
        self._pool = _pool(conf)
        # Whether ironic supports `instance_name`, according to its last response.
        self.names_instances = False
        try:
            auth = keystoneauth1.loading.load_auth_from_conf_options(conf, SECTION)
            session = keystoneauth1.loading.load_session_from_conf_options(
                conf,
                SECTION,
                auth=auth,
                session=self._pool,
                app_name="wharfinger",
                cacert=ca_bundle.trusted(conf.ironic.cafile),
            )
        except (keystoneauth1.exceptions.ClientException, TypeError) as error:
            raise SetupError(f"[{SECTION}]: {error}") from error
        auth_rate_limit.turn_off()
        self._cloud = openstack.connection.Connection(
            session=session, oslo_conf=conf, service_types=["baremetal"], strict_proxies=True
        )

    def close(self) -> None:
        self._pool.close()

    def machines(self, **filters: str) -> list[Machine]:
        return list(self._pages("/nodes", "nodes", Machine, {"fields": FIELDS, **filters}))

    def machine(self, node_id: str) -> Machine | None:
        try:
            return _convert(_document(self._send("GET", f"/nodes/{node_id}", params={"fields": FIELDS})), Machine)
        except Refused as refusal:
            # Ironic also answers 404 for a path that it does not know.
            if refusal.status == 404 and f"Node {node_id} could not be found" in str(refusal):
                return None
            raise HypervisorUnavailable(f"Ironic will not show node {node_id}: {refusal}") from refusal

    def ports(self, node_id: str) -> list[Nic]:
        fields = "uuid,address,internal_info,portgroup_uuid"
        return list(self._pages(f"/nodes/{node_id}/ports", "ports", Nic, {"fields": fields}))

    def port_groups(self, node_id: str) -> list[Nic]:
        fields = "uuid,address,internal_info,mode,properties"
        return list(self._pages(f"/nodes/{node_id}/portgroups", "portgroups", Nic, {"fields": fields}))

    def change(self, method: str, node_id: str, part: str, body: object = None) -> None:
        """Raises Refused. After HypervisorUnavailable the change may have been made."""
        self._send(method, f"/nodes/{node_id}{part}", json=body)

    def _pages(self, path: str, key: str, shape: type[T], query: Mapping[str, str]) -> Iterator[T]:
        """Ironic's link to the next page leaves out most filters, the shard among them, so it is not followed."""
        position: dict[str, str] = {}
        while True:
            try:
                page = _document(self._send("GET", path, params={**query, **position}))
            except Refused as refusal:
                raise HypervisorUnavailable(f"Ironic will not list its {key}: {refusal}") from refusal
            items = _convert(page.get(key), list[dict[str, Any]])
            yield from (_convert(item, shape) for item in items)
            if not (items and page.get("next")):
                return
            if position == (position := {"marker": items[-1]["uuid"]}):
                raise HypervisorUnavailable("Ironic gave the same page twice.")

    def _send(self, method: str, path: str, **request: Any) -> requests.Response:
        once: dict[str, Any] = {"status_code_retries": 0, **({} if method == "GET" else {"connect_retries": 0})}
        version = ".".join(map(str, NAMING_VERSION)) if method == "PATCH" and self.names_instances else MICROVERSION
        try:
            response = self._cloud.baremetal.request(
                path, method, microversion=version, redirect=False, log=False, **once, **request
            )
        except (
            keystoneauth1.exceptions.ClientException,
            openstack.exceptions.SDKException,
            requests.RequestException,
        ) as error:
            raise HypervisorUnavailable(f"Ironic cannot be reached: {error}") from error
        status = response.status_code
        if newest := re.fullmatch(r"(\d+)\.(\d+)", response.headers.get("X-OpenStack-Ironic-API-Maximum-Version", "")):
            self.names_instances = tuple(map(int, newest.groups())) >= NAMING_VERSION
        if status < 300:
            return response
        if status == 401:
            raise HypervisorUnavailable(f"Ironic does not accept the credentials in [{SECTION}].")
        if status == 406:
            raise HypervisorUnavailable(f"Ironic does not offer version {version} of its API.")
        if (message := _fault(response)) is None:
            # The response is from a proxy in front of ironic, whose 404 says nothing about any node.
            raise HypervisorUnavailable(f"Ironic's endpoint answered {status} {response.reason}.")
        if status == 503 or (status == 409 and any(words in message for words in TRANSIENT_CONFLICTS)):
            raise Busy(status, message)
        raise Refused(status, message)


def _pool(conf: cfg.ConfigOpts) -> requests.Session:
    pool = requests.Session()
    # Tokens and config drives go to no proxy that happens to be in the environment.
    pool.trust_env = False
    tls = {name: conf.ironic[name] for name in ("tls_ciphers", "tls_min_version") if name in conf.ironic}
    adapter = keystoneauth1.session.TCPKeepAliveAdapter(pool_maxsize=MAX_CONCURRENT_BUILDS, **tls)
    for scheme in ("http://", "https://"):
        pool.mount(scheme, adapter)
    return pool


def _fault(response: requests.Response) -> str | None:
    """Ironic's own errors are JSON inside JSON."""
    with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, TypeError, KeyError):
        inner = msgspec.json.decode(response.content)["error_message"]
        return str(msgspec.json.decode(inner)["faultstring"])[:MAX_MESSAGE_LENGTH]
    return None


def _document(response: requests.Response) -> dict[str, Any]:
    try:
        # Unlike msgspec, this takes the NaN and the lone surrogates that ironic lets into a node's properties.
        return _convert(response.json(), dict[str, Any])
    except ValueError as error:
        raise HypervisorUnavailable(f"Ironic gave an answer that cannot be read: {error}") from error


def _convert(document: object, shape: type[T]) -> T:
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        raise HypervisorUnavailable(f"Ironic gave an answer that cannot be read: {error}") from error
