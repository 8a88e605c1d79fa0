"""Authentication with keystonemiddleware."""

import logging
import threading
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import keystoneauth1.exceptions
import keystoneauth1.loading
import keystonemiddleware.auth_token
from cachetools import TTLCache
from oslo_config import cfg
from oslo_policy import opts as policy_options

from wharfinger.common.config.options import set_library_defaults
from wharfinger.common.errors import SetupError
from wharfinger.common.http import auth_rate_limit, ca_bundle, owners
from wharfinger.common.http.app import REQUEST_ID, new_request_id
from wharfinger.common.monitoring.progress import waiting_for_service

LOG = logging.getLogger(__name__)

AUTH_SECTION = "keystone_authtoken"
CACHE_KEY = "wharfinger.token_cache"
MAX_CACHED_TOKENS = 10_000
BODY_LIMIT = cfg.IntOpt("max_request_body_size", default=1 << 20, min=1024, help="The largest request body, in bytes.")


def register(conf: cfg.ConfigOpts) -> None:
    """Register the options of an authenticated API."""
    # Not list_opts(): its copies differ from the middleware's own once a deprecated option has been read.
    for section, section_options in keystonemiddleware.auth_token.AUTH_TOKEN_OPTS:
        conf.register_opts(section_options, section)
    # Otherwise any user's token would be accepted as a service token.
    set_library_defaults(conf, AUTH_SECTION, service_token_roles_required=True)
    register_auth_plugin(conf, AUTH_SECTION)
    conf.register_opt(BODY_LIMIT, "oslo_middleware")
    policy_options.set_defaults(conf)


def register_auth_plugin(conf: cfg.ConfigOpts, section: str) -> None:
    """Register the options of the section's `auth_type`, which keystoneauth would do only on first use."""
    keystoneauth1.loading.register_auth_conf_options(conf, section)
    if auth_type := conf[section].auth_type:
        try:
            conf.register_opts(keystoneauth1.loading.get_auth_plugin_conf_options(auth_type), section)
        except keystoneauth1.exceptions.NoMatchingPlugin as error:
            raise SetupError(f"[{section}] auth_type: {error}") from error


class _Middleware(keystonemiddleware.auth_token.AuthProtocol):  # type: ignore[misc]
    def __init__(self, application: WSGIApplication, conf: cfg.ConfigOpts, overrides: Mapping[str, object]) -> None:
        super().__init__(application, {"oslo_config_config": conf, **overrides})
        self._catalog = [{"type": conf[AUTH_SECTION].service_type}]

    def fetch_token(self, *args: Any, **kwargs: Any) -> Any:
        with waiting_for_service():
            return super().fetch_token(*args, **kwargs)

    def validate_allowed_request(self, request: object, token: Mapping[str, Any]) -> None:
        """The check of access rules looks for this service in the token's catalog, which may have been left out."""
        super().validate_allowed_request(request, {"catalog": self._catalog, **token})


class _LocalTokenCache:
    """The middleware's `cache`, for use without memcached.

    The middleware's own fallback is deprecated, has no size limit, and scans every entry on every request.
    """

    def __init__(self, seconds: int) -> None:
        self._tokens: TTLCache[str, bytes] = TTLCache(MAX_CACHED_TOKENS, seconds)
        self._lock = threading.Lock()

    def get(self, key: str) -> bytes | None:
        with self._lock:
            return self._tokens.get(key)

    def set(self, key: str, value: bytes, time: int) -> None:
        with self._lock:
            self._tokens[key] = value


def authenticated(
    application: WSGIApplication, conf: cfg.ConfigOpts, open_paths: Collection[str], id_headers: Collection[str] = ()
) -> WSGIApplication:
    """Require a valid token on every path except `open_paths`, whose handlers must not use `Caller`.

    The reply to a request that is rejected here has a request ID in each of `id_headers`.
    """
    if not conf[AUTH_SECTION].auth_type:
        raise SetupError(f"[{AUTH_SECTION}] auth_type must be set: there is no mode without authentication.")
    shared = bool(conf[AUTH_SECTION].memcached_servers)
    # The catalog is not used here, but other services that share the memcached entries fail without it.
    overrides = {"delay_auth_decision": False, "cache": CACHE_KEY, "include_service_catalog": shared}
    overrides["cafile"] = ca_bundle.trusted(conf[AUTH_SECTION].cafile)

    def after_authentication(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        owners.belongs_to(environ, environ.get("HTTP_X_PROJECT_ID") or environ["HTTP_X_USER_ID"])
        return application(environ, start_response)

    auth_rate_limit.turn_off()
    try:
        protected: WSGIApplication = _Middleware(after_authentication, conf, overrides)
    except keystoneauth1.exceptions.ClientException as error:
        raise SetupError(f"[{AUTH_SECTION}]: {error}") from error
    cache = None if shared else _LocalTokenCache(conf[AUTH_SECTION].token_cache_time)

    def dispatch(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        def respond(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            if REQUEST_ID not in environ:
                request_id = new_request_id()
                LOG.info("%s: %.16r was not authenticated: %s", request_id, environ["REQUEST_METHOD"], status)
                headers = [*headers, *((name, request_id) for name in id_headers)]
            return start_response(status, headers, *error)

        environ[CACHE_KEY] = cache
        chosen = application if environ.get("PATH_INFO", "") in open_paths else protected
        return chosen(environ, respond if id_headers else start_response)

    return dispatch


@dataclass(frozen=True, kw_only=True)
class Caller:
    """The user of a request. The fields are the credentials that a policy rule can check."""

    user_id: str
    project_id: str | None
    roles: tuple[str, ...]
    system_scope: str | None = None
    domain_id: str | None = None
    service_roles: tuple[str, ...] = ()
    # Only an operator's rules use these.
    user_domain_id: str | None = None
    project_domain_id: str | None = None
    is_admin_project: bool = True
    service_user_id: str | None = None
    service_project_id: str | None = None
    # For the descriptions of guests.
    user_name: str = ""
    project_name: str = ""

    @classmethod
    def of(cls, environ: WSGIEnvironment) -> "Caller":
        """Read the headers that keystonemiddleware sets. It removes any that the client sent."""
        return cls(
            user_id=environ["HTTP_X_USER_ID"],
            project_id=environ.get("HTTP_X_PROJECT_ID"),
            roles=_split(environ.get("HTTP_X_ROLES")),
            system_scope=environ.get("HTTP_OPENSTACK_SYSTEM_SCOPE"),
            domain_id=environ.get("HTTP_X_DOMAIN_ID"),
            service_roles=_split(environ.get("HTTP_X_SERVICE_ROLES")),
            user_domain_id=environ.get("HTTP_X_USER_DOMAIN_ID"),
            project_domain_id=environ.get("HTTP_X_PROJECT_DOMAIN_ID"),
            is_admin_project=environ.get("HTTP_X_IS_ADMIN_PROJECT") != "False",
            service_user_id=environ.get("HTTP_X_SERVICE_USER_ID"),
            service_project_id=environ.get("HTTP_X_SERVICE_PROJECT_ID"),
            user_name=environ.get("HTTP_X_USER_NAME") or "",
            project_name=environ.get("HTTP_X_PROJECT_NAME") or "",
        )


def _split(roles: str | None) -> tuple[str, ...]:
    return tuple(role.strip() for role in (roles or "").split(",") if role.strip())
