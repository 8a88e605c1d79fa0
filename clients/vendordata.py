"""What the operator adds to a guest's metadata: a domain, a JSON file, and the replies of the operator's own services.

As in Nova, the metadata service reads these options for what it serves, and each host for the drives that it writes.
"""

import base64
import contextlib
import json
import logging
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import keystoneauth1.exceptions
import msgspec
import requests
from oslo_config import cfg, types

from wharfinger.clients import neighbour
from wharfinger.common.config.loading import MayBeEmptyOpt
from wharfinger.common.errors import SetupError
from wharfinger.common.model import GuestSpec, OperatorData
from wharfinger.common.monitoring.progress import waiting_for_service

LOG = logging.getLogger(__name__)

AUTH_SECTION = "vendordata_dynamic_auth"
STATIC, DYNAMIC = "StaticJSON", "DynamicJSON"
# The key of the file's document in vendor_data2.json.
STATIC_KEY = "static"
MAX_BYTES = 1 << 20
# How long a call waits for the one that is finding out whether a silent target is back.
TURN_SECONDS = 1
NO_ANSWER = (keystoneauth1.exceptions.ClientException, OSError)

OPTIONS = [
    MayBeEmptyOpt(
        "dhcp_domain", default="novalocal", help="The domain after a guest's host name. An empty value adds none."
    ),
    cfg.ListOpt(
        "vendordata_providers",
        item_type=types.String(choices=(STATIC, DYNAMIC)),
        default=[STATIC],
        help=f"The sources of vendor data: `{STATIC}` for the file, and `{DYNAMIC}` for the targets.",
    ),
    cfg.StrOpt("vendordata_jsonfile_path", help="A JSON file that every guest gets as vendor data."),
    cfg.ListOpt(
        "vendordata_dynamic_targets",
        default=[],
        help="Services that are asked for each guest's vendor data, as `NAME@URL`.",
    ),
    cfg.StrOpt("vendordata_dynamic_ssl_certfile", help="The certificate authorities of the targets."),
    cfg.IntOpt("vendordata_dynamic_connect_timeout", default=5, min=1, help="Seconds to connect to a target."),
    cfg.IntOpt("vendordata_dynamic_read_timeout", default=5, min=1, help="Seconds that a target may be silent."),
    cfg.BoolOpt(
        "vendordata_dynamic_failure_fatal",
        default=False,
        help="Whether a failing target fails the build or the guest's request. Otherwise its vendor data is empty.",
    ),
]


class VendorDataError(Exception):
    """The vendor data is unavailable. The log has the cause, and users may see the message."""

    def __init__(self) -> None:
        super().__init__("The cloud's vendor data is not available.")


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTIONS, "api")
    neighbour.register_login(conf, AUTH_SECTION)


class VendorData:
    """It is thread-safe, and caches nothing."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        given = conf.api
        self._domain: str = given.dhcp_domain or ""
        if not re.fullmatch(r"[\w.-]*", self._domain):
            raise SetupError("[api] dhcp_domain must be a domain name.")
        self._has_static = STATIC in given.vendordata_providers
        self._path: str | None = given.vendordata_jsonfile_path if self._has_static else None
        try:
            self._read_file()
        except (OSError, ValueError) as error:
            raise SetupError(f"[api] vendordata_jsonfile_path: {error}") from error
        self._targets = _Targets(conf) if DYNAMIC in given.vendordata_providers else None

    @property
    def has_targets(self) -> bool:
        return self._targets is not None

    def with_domain(self, spec: GuestSpec) -> GuestSpec:
        """Add only what needs no file and no call. The spec then says which documents exist, but they are empty."""
        data = OperatorData(domain=self._domain, vendor_data=b"{}" if self._has_static else None)
        return msgspec.structs.replace(spec, operator_data=data)

    def complete(self, server_id: str, spec: GuestSpec, *, dynamic: bool = True) -> GuestSpec:
        """Add the domain and the vendor data. Raises VendorDataError."""
        try:
            static = self._read_file()
        except (OSError, ValueError) as error:
            LOG.error("Cannot read [api] vendordata_jsonfile_path: %s", error)
            raise VendorDataError from error
        combined = {STATIC_KEY: static} if self._has_static else {}
        if dynamic and self._targets:
            combined |= self._targets.ask(server_id, spec)
        data = OperatorData(
            domain=self._domain,
            vendor_data=json.dumps(static).encode() if self._has_static else None,
            vendor_data2=json.dumps(combined).encode(),
        )
        return msgspec.structs.replace(spec, operator_data=data)

    def _read_file(self) -> object:
        if not self._path:
            return {}
        with Path(self._path).open("rb") as file:
            document = file.read(MAX_BYTES + 1)
        try:
            return _parse(document)
        except ValueError as error:
            raise ValueError(f"{self._path}: {error}") from None


class _Silence:
    """While a target is silent, only one call waits for it, so that it does not hold all of a host's build slots."""

    def __init__(self) -> None:
        self._answers = 0
        self._is_silent = False
        self._turn = threading.Lock()

    @contextlib.contextmanager
    def asking(self) -> Iterator[None]:
        with contextlib.ExitStack() as turn:
            if self._is_silent:
                if not self._turn.acquire(timeout=TURN_SECONDS):
                    raise TimeoutError("it has not answered the earlier requests")
                turn.callback(self._turn.release)
            if not self._is_silent:
                turn.close()
            answers = self._answers
            try:
                yield
            except NO_ANSWER:
                # If it has answered others meanwhile, only this request is the problem.
                self._is_silent = self._answers == answers
                raise
            self._answers, self._is_silent = self._answers + 1, False


class _Targets:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        given = conf.api
        self._urls = _urls_by_name(given.vendordata_dynamic_targets)
        self._silences = {name: _Silence() for name in self._urls}
        self._is_fatal: bool = given.vendordata_dynamic_failure_fatal
        self._timeout = given.vendordata_dynamic_connect_timeout, given.vendordata_dynamic_read_timeout
        self._session = neighbour.open_session(conf, AUTH_SECTION)
        self._authorities = given.vendordata_dynamic_ssl_certfile or self._session.verify
        if given.vendordata_dynamic_ssl_certfile and not Path(given.vendordata_dynamic_ssl_certfile).exists():
            raise SetupError("[api] vendordata_dynamic_ssl_certfile names a file that does not exist.")
        if not self._session.auth:
            LOG.warning("[%s] has no login, so the vendor data targets cannot tell who is asking.", AUTH_SECTION)

    def ask(self, server_id: str, spec: GuestSpec) -> dict[str, object]:
        """The admin password and the injected files are never sent."""
        body = {
            "project-id": spec.project_id,
            "instance-id": server_id,
            "image-id": spec.image.id,
            "user-data": None if spec.user_data is None else base64.b64encode(spec.user_data).decode(),
            "hostname": spec.hostname,
            "metadata": spec.metadata,
            "boot-roles": ",".join(spec.creator_roles),
        }
        replies: dict[str, object] = {}
        for name, url in self._urls.items():
            try:
                with self._silences[name].asking():
                    status, reply = self._post(url, body)
                # The body of an error may quote the user data.
                if status >= 300:
                    raise ValueError(f"it answered {status}")
                replies[name] = _parse(reply) if reply else {}
            except (*NO_ANSWER, ValueError) as error:
                LOG.warning("The vendor data target %s failed for server %s: %s", name, server_id, error)
                if self._is_fatal:
                    raise VendorDataError from error
                replies[name] = {}
        return replies

    @waiting_for_service()
    def _post(self, url: str, body: object) -> tuple[int, bytes]:
        # A redirect would take the token and the user data to an address that the operator has not named.
        response: requests.Response = self._session.post(
            url,
            json=body,
            headers={"Accept": "application/json"},
            user_agent="openstack-nova-vendordata",
            verify=self._authorities,
            timeout=self._timeout,
            redirect=False,
            raise_exc=False,
            log=False,
            stream=True,
        )
        with response:
            reply = b""
            for chunk in response.iter_content(1 << 16):
                if len(reply := reply + chunk) > MAX_BYTES:
                    break
        return response.status_code, reply


def _urls_by_name(targets: list[str]) -> dict[str, str]:
    urls: dict[str, str] = {}
    for target in targets:
        name, _, url = target.partition("@")
        if not (name and re.match("https?://", url) and urlsplit(url).hostname):
            raise SetupError("[api] vendordata_dynamic_targets: each must have the form NAME@http(s)://ADDRESS.")
        if name in (STATIC_KEY, *urls):
            raise SetupError(f"[api] vendordata_dynamic_targets: the name {name} is taken.")
        urls[name] = url
    return urls


def _parse(document: bytes) -> object:
    """An error gives the place of the mistake, but not its text, which may be a secret."""
    if len(document) > MAX_BYTES:
        raise ValueError(f"the document is larger than {MAX_BYTES >> 20} MiB")
    try:
        return json.loads(document)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}: {error.msg}" if error.doc.strip() else "it is empty"
        raise ValueError(f"the document is not JSON: {place}") from None
    except UnicodeDecodeError:
        raise ValueError("the document is not in UTF-8") from None
    except RecursionError:
        raise ValueError("the document is nested too deeply") from None
