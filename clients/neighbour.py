"""HTTP calls to another OpenStack service. Each call returns a response, or raises Refused or Unreachable."""

import re
import urllib.parse
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, TypeVar

import keystoneauth1.access
import keystoneauth1.exceptions
import keystoneauth1.identity
import keystoneauth1.loading
import keystoneauth1.session
import msgspec
import requests
from oslo_config import cfg

from wharfinger.common import request_ids
from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.common.http import auth_rate_limit, ca_bundle
from wharfinger.common.monitoring.progress import waiting_for_service

T = TypeVar("T")

SERVICE_TYPES = {
    "glance": "image",
    "neutron": "network",
    "cinder": "block-storage",
    "ironic": "baremetal",
    "oslo_limit": "identity",
}
DEFAULT_TIMEOUT = 30
POOLED_CONNECTIONS = 64
MAX_MESSAGE_LENGTH = 500
# Request timeout and too many requests: these say nothing about the request itself.
TRY_LATER = frozenset({408, 429})
# A bad token or an oversized request. Middleware refuses these before the service does, in another error format.
REFUSED_BY_MIDDLEWARE = frozenset({401, 413, 414, 431})
CROSS_ZONE = cfg.BoolOpt(
    "cross_az_attach", default=True, help="Whether a server may have a volume from another availability zone."
)


class _NeutronDetails(msgspec.Struct):
    type: str
    message: str


class _NeutronError(msgspec.Struct):
    details: _NeutronDetails = msgspec.field(name="NeutronError")


class _GlanceError(msgspec.Struct):
    code: str
    title: str
    message: str


class _CinderFault(msgspec.Struct):
    code: int
    message: str


class _KeystoneError(msgspec.Struct):
    error: _CinderFault


class _IronicError(msgspec.Struct):
    error_message: str


# Each service's error format. Any other body comes from a proxy, and says nothing about the request.
ERROR_BODIES: dict[str, object] = {
    "neutron": _NeutronError,
    "glance": _GlanceError,
    "oslo_limit": _KeystoneError,
    "cinder": Annotated[dict[str, _CinderFault], msgspec.Meta(min_length=1)],
    "ironic": _IronicError,
}


class _Link(msgspec.Struct):
    rel: str
    href: str


class Refused(Exception):
    """The service understood the request and did not carry it out. The message can be shown to the user."""

    def __init__(self, status: int, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        # Neutron's name for the error, such as OverQuota.
        self.kind = kind


def register(conf: cfg.ConfigOpts, section: str) -> None:
    register_login(conf, section)
    keystoneauth1.loading.register_adapter_conf_options(conf, section, include_deprecated=False)
    conf.set_default("service_type", SERVICE_TYPES[section], section)
    conf.set_default("valid_interfaces", ["internal", "public"], section)
    if section == "cinder":
        conf.register_opt(CROSS_ZONE, section)


def register_login(conf: cfg.ConfigOpts, section: str) -> None:
    keystoneauth1.loading.register_session_conf_options(conf, section)
    keystoneauth1.loading.register_auth_conf_options(conf, section)
    conf.set_default("timeout", DEFAULT_TIMEOUT, section)
    # keystoneauth would register the plugin's options only on first use, after the check for unknown ones.
    if auth_type := conf[section].auth_type:
        try:
            conf.register_opts(keystoneauth1.loading.get_auth_plugin_conf_options(auth_type), section)
        except keystoneauth1.exceptions.NoMatchingPlugin as error:
            raise SetupError(f"[{section}] auth_type: {error}") from error


def open_session(conf: cfg.ConfigOpts, section: str) -> keystoneauth1.session.Session:
    """A session with the section's login, if it has one. This opens no connection."""
    auth_rate_limit.turn_off()
    try:
        return keystoneauth1.loading.load_session_from_conf_options(
            conf,
            section,
            auth=keystoneauth1.loading.load_auth_from_conf_options(conf, section),
            session=connection_pool(conf, section),
            user_agent="wharfinger",
            cacert=ca_bundle.trusted(conf[section].cafile),
        )
    except (keystoneauth1.exceptions.ClientException, TypeError) as error:
        raise SetupError(f"[{section}]: {error}") from error


def log_in(session: keystoneauth1.session.Session, section: str) -> keystoneauth1.access.AccessInfo | None:
    """What Keystone says about the session's token. None if the session does not log in to Keystone."""
    if not isinstance(auth := session.auth, keystoneauth1.identity.BaseIdentityPlugin):
        return None
    try:
        return auth.get_access(session)
    except keystoneauth1.exceptions.ClientException as error:
        raise Unreachable(f"The login in [{section}] failed: {error}") from error


def is_id(text: str) -> bool:
    """Whether the text can be an ID in a path. Quoting is not enough: servers decode `/`, `..` and `.json` again."""
    return re.fullmatch(r"[0-9A-Za-z_-]{1,64}", text) is not None


class Neighbour:
    """One version of one service's API. It is thread-safe, and connects on first use."""

    def __init__(self, conf: cfg.ConfigOpts, section: str, version: str, *, optional: bool = False) -> None:
        self._section = section
        self._version = version
        self._subject = f"The {SERVICE_TYPES[section]} service"
        self._root: str | None = None
        self._session = open_session(conf, section)
        try:
            self._adapter = keystoneauth1.loading.load_adapter_from_conf_options(conf, section, session=self._session)
        except (keystoneauth1.exceptions.ClientException, TypeError) as error:
            raise SetupError(f"[{section}]: {error}") from error
        if not (self._session.auth or self._adapter.endpoint_override or optional):
            raise SetupError(f"[{section}] auth_type must be set, with the credentials that it needs.")
        if not conf[section].timeout or conf[section].timeout < 0:
            raise SetupError(f"[{section}] timeout must be more than 0.")

    def call(
        self,
        method: str,
        path: str,
        token: str | None,
        *,
        with_service_token: bool = False,
        final_statuses: Collection[int] = (),
        **request: Any,
    ) -> requests.Response:
        """Send a request with a user's token, or else as the service user, and return the successful response.

        Our token is sent with a user's token as the service token. The user's token may then have expired, or have
        access rules that name only this service. `with_service_token` also adds it to requests of the service user.
        `final_statuses` lists the 5xx statuses that count as refusals for this request. Only reads are retried, and
        only if the operator has configured that. A 401 means that nothing was done, so the request is sent once more
        after renewing our token.
        """
        headers = {"Accept": "application/json", **request_ids.headers(), **request.pop("headers", {})}
        if token is not None:
            headers["X-Auth-Token"] = token
        elif not self._session.auth:
            raise Unreachable(f"{self._subject} cannot be used: [{self._section}] auth_type is not set.")
        if method != "GET":
            request |= {"connect_retries": 0, "status_code_retries": 0}
        with_service_token = bool(self._session.auth) and (with_service_token or token is not None)

        @waiting_for_service()
        def send() -> requests.Response:
            return self._adapter.request(
                f"{self._find_root()}/{path}",
                method,
                headers=headers | ({"X-Service-Token": self._session.get_token()} if with_service_token else {}),
                authenticated=token is None,
                redirect=False,
                raise_exc=False,
                log=False,
                **request,
            )

        try:
            response = send()
            if response.status_code == 401 and with_service_token and self._session.invalidate():
                response = send()
            if response.status_code < 300:
                return response
            error = error_of(self._section, response, final_statuses)
        except keystoneauth1.exceptions.Unauthorized as cause:
            raise Unreachable(f"Keystone does not accept the login in [{self._section}].") from cause
        except (keystoneauth1.exceptions.ClientException, requests.RequestException) as cause:
            self._root = None
            raise Unreachable(f"{self._subject} cannot be reached: {cause}") from cause
        if response.status_code == 401 and token is None:
            raise Unreachable(f"{self._subject} does not accept the credentials in [{self._section}].")
        raise error

    def call_if_exists(
        self, method: str, path: str, token: str | None, *, item_id: str, **request: Any
    ) -> requests.Response | None:
        """Like `call`, but return None if the item does not exist or is hidden from the token's user.

        A service also answers 404 for an unknown route, and for what its policy hides. Only the error for a missing
        item contains the item's ID. A caller may drop its record of the item, so no other 404 is accepted as proof.
        """
        try:
            return self.call(method, path, token, **request)
        except Refused as refusal:
            if refusal.status != 404:
                raise
            if token is None and item_id not in refusal.message:
                raise Unreachable(f"{self._subject} does not say whether {item_id} exists: {refusal}") from refusal
        return None

    def list_items(
        self, path: str, key: str, token: str | None, filters: Mapping[str, object], **request: Any
    ) -> Iterator[dict[str, Any]]:
        """The items under `key` on every page of a list. A page is fetched only when its first item is needed."""
        paging: dict[str, list[str]] = {}
        while True:
            page = self.read(self.call("GET", path, token, params={**filters, **paging}, **request), dict[str, Any])
            yield from self.convert(page.get(key), list[dict[str, Any]])
            # Neutron and Cinder have a list of links, and Glance and ironic a field.
            links = self.convert(page.get(f"{key}_links", []), list[_Link])
            href = next((link.href for link in links if link.rel == "next"), str(page.get("next") or ""))
            # Take only the marker and limit from the link. Behind a proxy, its address is often unreachable.
            query = urllib.parse.parse_qs(urllib.parse.urlsplit(href).query)
            following: dict[str, list[str]] = {name: query[name] for name in ("marker", "limit") if name in query}
            if not following:
                return
            if following == paging:
                raise self.bad_response("a page links to itself")
            paging = following

    def require_role(self, *roles: str) -> None:
        """Require our token to have one of these roles. A login that does not use Keystone has no roles to check."""
        if (access := self._access()) and set(roles).isdisjoint(access.role_names or ()):
            raise Unreachable(f"The user in [{self._section}] needs the role {' or '.join(roles)}.")

    def is_system_scoped(self) -> bool:
        return bool((access := self._access()) and access.system_scoped)

    def _access(self) -> keystoneauth1.access.AccessInfo | None:
        return log_in(self._session, self._section)

    def read(self, response: requests.Response, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(response.content, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self.bad_response(error) from error

    def convert(self, document: object, shape: type[T]) -> T:
        try:
            return msgspec.convert(document, shape)
        except msgspec.ValidationError as error:
            raise self.bad_response(error) from error

    def bad_response(self, reason: object) -> Unreachable:
        return Unreachable(f"{self._subject} gave an answer that cannot be read: {reason}")

    def url(self) -> str:
        """The service's address without its version. Raises Unreachable if the catalog cannot be read."""
        try:
            return self._find_root().removesuffix(f"/{self._version}")
        except keystoneauth1.exceptions.ClientException as cause:
            raise Unreachable(f"{self._subject} cannot be found: {cause}") from cause

    def _find_root(self) -> str:
        """Build the base URL without a discovery request. A catalog's URL may or may not have a version and project."""
        if root := self._root:
            return root
        url = self._adapter.endpoint_override or self._adapter.get_endpoint(skip_discovery=True)
        if not url:
            raise Unreachable(f"{self._subject} is not in the catalog.")
        self._root = root = (
            re.sub(r"(?<!/)/v\d+(\.\d+)?(/[0-9a-f-]{32,36})?$", "", url.rstrip("/")) + f"/{self._version}"
        )
        return root


def error_of(section: str, response: requests.Response, final_statuses: Collection[int] = ()) -> Refused | Unreachable:
    status, message, subject = response.status_code, _error_message(response), f"The {SERVICE_TYPES[section]} service"
    if status in TRY_LATER or not (400 <= status < 500 or status in final_statuses):
        return Unreachable(f"{subject} answered {status}: {message}")
    body = _service_error(section, response)
    if body is None and status not in REFUSED_BY_MIDDLEWARE:
        return Unreachable(f"{subject} did not answer, and a proxy answered {status}: {message}")
    return Refused(status, message, body.details.type if isinstance(body, _NeutronError) else "")


def _service_error(section: str, response: requests.Response) -> object:
    """None if the body is not in the service's error format."""
    try:
        return msgspec.json.decode(response.content, type=ERROR_BODIES[section])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def connection_pool(conf: cfg.ConfigOpts, section: str) -> requests.Session:
    connections = requests.Session()
    # Never send tokens to a proxy named in the environment. Looking for one also doubles the cost of a call.
    connections.trust_env = False
    tls = {name: conf[section][name] for name in ("tls_ciphers", "tls_min_version") if name in conf[section]}
    pool = keystoneauth1.session.TCPKeepAliveAdapter(pool_maxsize=POOLED_CONNECTIONS, **tls)
    for scheme in ("http://", "https://"):
        connections.mount(scheme, pool)
    return connections


def _error_message(response: requests.Response) -> str:
    """The message in an error body. Glance puts it at the top level, and the other services one level down."""
    try:
        found = msgspec.json.decode(response.content)
    except (msgspec.DecodeError, UnicodeDecodeError):
        found = response.text
    if isinstance(found, Mapping):
        found = next((inner for inner in found.values() if isinstance(inner, Mapping) and "message" in inner), found)
    if isinstance(found, Mapping):
        found = found.get("message")
    text = re.sub(r"</?(br|html|head|title|body|center|h1|hr|p)\b[^>]*>", " ", found) if isinstance(found, str) else ""
    return " ".join(text.split())[:MAX_MESSAGE_LENGTH] or response.reason or "No reason was given."
