"""The identity service (Keystone v3): version documents, logging in, and validating tokens."""

import datetime
import http
from typing import Any

import falcon
import msgspec

from wharfinger.common.http.app import write_json
from wharfinger.common.http.errors import HttpError
from wharfinger.standalone.services import directory_api, web
from wharfinger.standalone.services.directory import DOMAIN, Directory, Named, fixed_id, has_password, roles_on
from wharfinger.standalone.services.records import Project, Setting, User
from wharfinger.standalone.services.tokens import Claims, Token, Tokens

CATALOG = "catalog"
REGION = "RegionOne"
# Some tools look a service up by the name of the project that usually provides it.
SERVICE_NAMES = {
    "identity": "keystone",
    "image": "glance",
    "network": "neutron",
    "compute": "nova",
    "block-storage": "cinder",
}


class _Reference(msgspec.Struct):
    id: str | None = None
    name: str | None = None
    domain: "_Reference | None" = None


class _Login(_Reference):
    password: str = ""


class _Password(msgspec.Struct):
    user: _Login


class _Identity(msgspec.Struct):
    methods: list[str]
    password: _Password | None = None
    token: _Reference | None = None


class _Scope(msgspec.Struct):
    project: _Reference | None = None


class _Auth(msgspec.Struct):
    identity: _Identity
    scope: _Scope | str | None = None


def application(directory: Directory, tokens: Tokens) -> web.App:
    app = web.make_app(_render_error)
    app.add_route("/", _Versions())
    app.add_route("/v3", _Versions(), suffix="v3")
    app.add_route("/v3/auth/tokens", _Tokens(directory, tokens))
    directory_api.add_routes(app, directory, tokens)
    return app


def _render_error(request: falcon.Request, response: falcon.Response, error: HttpError) -> None:
    if error.status == 401:
        response.set_header("WWW-Authenticate", f'Keystone uri="{request.prefix}/v3"')
    title = http.HTTPStatus(error.status).phrase
    write_json(response, {"error": {"code": error.status, "title": title, "message": error.message}})


class _Versions:
    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        write_json(response, {"versions": {"values": [self._v3(request)]}}, 300)

    def on_get_v3(self, request: falcon.Request, response: falcon.Response) -> None:
        write_json(response, {"version": self._v3(request)})

    def _v3(self, request: falcon.Request) -> dict[str, Any]:
        return {"id": "v3.14", "status": "stable", "links": [{"rel": "self", "href": f"{request.prefix}/v3/"}]}


class _Tokens:
    def __init__(self, directory: Directory, tokens: Tokens) -> None:
        self._directory = directory
        self._tokens = tokens
        endpoints = directory.store.get(Setting, CATALOG)
        self._catalog = [_catalog_entry(*endpoint) for endpoint in (endpoints.value if endpoints else {}).items()]

    def on_post(self, request: falcon.Request, response: falcon.Response) -> None:
        auth = web.body(request, _Auth, "auth")
        user, parent = self._identify(auth.identity)
        text = self._tokens.issue(user, self._project_id(user, auth.scope), parent)
        if not (token := self._tokens.check(text)):
            raise _no_access()
        self._show(request, response, text, token)
        response.status = 201

    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        self._show(request, response, *self._subject(request))

    on_head = on_get

    def on_delete(self, request: falcon.Request, response: falcon.Response) -> None:
        self._tokens.revoke(self._subject(request)[1].claims)
        response.status = 204

    def _identify(self, identity: _Identity) -> tuple[User, Claims | None]:
        if identity.methods == ["password"] and identity.password:
            user = self._find(User, identity.password.user)
            if user and user.enabled and has_password(user, identity.password.user.password):
                return user, None
            raise HttpError(401, "The user or the password is wrong.")
        if identity.methods == ["token"] and identity.token:
            if token := self._tokens.check(identity.token.id or ""):
                return token.user, token.claims
            raise HttpError(404, "The token is not valid.")
        raise HttpError(401, "Give one authentication method, password or token, with its data.")

    def _project_id(self, user: User, scope: _Scope | str | None) -> str | None:
        if scope is None:
            default = user.default_project_id
            return default if default and roles_on(user, default) else None
        if scope == "unscoped":
            return None
        if isinstance(scope, str) or not scope.project:
            raise HttpError(401, "A token of the built-in identity service can be scoped only to a project.")
        if project := self._find(Project, scope.project):
            return project.id
        raise _no_access()

    def _find(self, kind: type[Named], reference: _Reference) -> Named | None:
        if reference.id:
            return self._directory.store.get(kind, reference.id)
        if not (reference.name and (domain := reference.domain)):
            raise HttpError(400, f"Name the {kind.__name__.lower()} by its id, or by its name and domain.")
        known = domain.id == DOMAIN["id"] if domain.id else (domain.name or "").lower() == DOMAIN["name"].lower()
        return self._directory.named(kind, reference.name) if known else None

    def _subject(self, request: falcon.Request) -> tuple[str, Token]:
        caller = directory_api.caller_of(request, self._tokens)
        text = request.get_header("X-Subject-Token") or ""
        allow_expired = web.has_role(caller, "admin", "service") and request.get_param_as_bool("allow_expired")
        if not (token := self._tokens.check(text, allow_expired=bool(allow_expired))):
            raise HttpError(404, "The token in X-Subject-Token is not valid.")
        if token.user.id != caller.user_id:
            web.require_role(caller, "check or revoke another user's token", "admin", "service")
        return text, token

    def _show(self, request: falcon.Request, response: falcon.Response, text: str, token: Token) -> None:
        view: dict[str, Any] = {
            "methods": token.claims.methods,
            "audit_ids": token.claims.audit_ids,
            "issued_at": _time(token.claims.issued_at),
            "expires_at": _time(token.claims.expires_at),
            "user": {"id": token.user.id, "name": token.user.name, "domain": DOMAIN, "password_expires_at": None},
        }
        if token.project:
            view["project"] = {"id": token.project.id, "name": token.project.name, "domain": DOMAIN}
            view["is_domain"] = False
            view["roles"] = [{"id": fixed_id(role), "name": role} for role in token.roles]
            if not request.has_param("nocatalog"):
                view["catalog"] = self._catalog
        response.set_header("X-Subject-Token", text)
        write_json(response, {"token": view})


def _no_access() -> HttpError:
    return HttpError(401, "The project does not exist, is disabled, or gives this user no role.")


def _catalog_entry(service_type: str, url: str) -> dict[str, Any]:
    endpoints = [
        {"id": fixed_id(service_type, name), "interface": name, "region": REGION, "region_id": REGION, "url": url}
        for name in ("public", "internal", "admin")
    ]
    name = SERVICE_NAMES.get(service_type, service_type)
    return {"id": fixed_id(service_type), "type": service_type, "name": name, "endpoints": endpoints}


def _time(seconds: int) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
