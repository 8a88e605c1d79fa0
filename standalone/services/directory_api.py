"""The identity service's domains, projects, users and roles. An admin manages them; others see only their own."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import falcon
import msgspec

from wharfinger.common.http.app import write_json
from wharfinger.common.http.auth import Caller
from wharfinger.common.http.errors import HttpError
from wharfinger.standalone.services import web
from wharfinger.standalone.services.directory import DOMAIN, ROLES, Directory, fixed_id
from wharfinger.standalone.services.records import Project, User
from wharfinger.standalone.services.tokens import Tokens

View = dict[str, Any]
Name = Annotated[str, msgspec.Meta(max_length=255, pattern=r"\A[^\x00-\x1f]*[^\x00-\x20][^\x00-\x1f]*\Z")]

FILTERS = ("name", "domain_id", "parent_id", "enabled")


class _New(msgspec.Struct):
    name: Name
    description: web.Text | None = None
    enabled: bool = True
    domain_id: Literal["default"] | None = None


class _NewProject(_New):
    parent_id: Literal["default"] | None = None


class _NewUser(_New):
    password: Annotated[str, msgspec.Meta(max_length=4096)] | None = None
    email: web.Text | None = None
    default_project_id: web.Text | None = None


def caller_of(request: falcon.Request, tokens: Tokens) -> Caller:
    if not (token := tokens.check(request.get_header("X-Auth-Token") or "")):
        raise HttpError(401, "This request needs a valid token in X-Auth-Token.")
    return Caller(user_id=token.user.id, project_id=token.claims.project_id, roles=tuple(token.roles))


def add_routes(app: web.App, directory: Directory, tokens: Tokens) -> None:
    for name, resource in {"domains": _Domains, "projects": _Projects, "users": _Users, "roles": _Roles}.items():
        app.add_route(f"/v3/{name}", resource(directory, tokens))
        app.add_route(f"/v3/{name}/{{item_id}}", resource(directory, tokens), suffix="one")
    app.add_route("/v3/auth/projects", _Projects(directory, tokens), suffix="of_user")
    app.add_route("/v3/users/{item_id}/projects", _Projects(directory, tokens), suffix="of_user")
    grants = "/v3/projects/{item_id}/users/{user_id}/roles"
    app.add_route(grants, _Roles(directory, tokens), suffix="grants")
    app.add_route(grants + "/{role_id}", _Roles(directory, tokens), suffix="grant")
    app.add_route("/v3/role_assignments", _Assignments(directory, tokens))


class _Resource:
    def __init__(self, directory: Directory, tokens: Tokens) -> None:
        self.directory = directory
        self.tokens = tokens

    def require_admin(self, request: falcon.Request, action: str) -> None:
        web.require_role(caller_of(request, self.tokens), action, "admin")


class _Domains(_Resource):
    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        self.require_admin(request, "list domains")
        _write_list(request, response, "domains", [_domain()])

    def on_get_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        caller_of(request, self.tokens)
        if item_id != DOMAIN["id"]:
            raise HttpError(404, f"Could not find domain: {item_id}.")
        _write(request, response, "domain", _domain())


class _Projects(_Resource):
    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        self.require_admin(request, "list all projects")
        _write_list(request, response, "projects", map(_project, self.directory.store.all(Project)))

    def on_get_of_user(self, request: falcon.Request, response: falcon.Response, item_id: str | None = None) -> None:
        caller = caller_of(request, self.tokens)
        if item_id not in (None, caller.user_id):
            web.require_role(caller, "list another user's projects", "admin")
        grants = self.directory.require(User, item_id or caller.user_id).grants
        projects = [project for project in self.directory.store.all(Project) if project.id in grants]
        _write_list(request, response, "projects", map(_project, projects))

    def on_post(self, request: falcon.Request, response: falcon.Response) -> None:
        self.require_admin(request, "create a project")
        new = web.body(request, _NewProject, "project")
        project = self.directory.add_project(name=new.name, description=new.description or "", enabled=new.enabled)
        _write(request, response, "project", _project(project), 201)

    def on_get_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        if item_id != (caller := caller_of(request, self.tokens)).project_id:
            web.require_role(caller, "see another project", "admin", "service")
        _write(request, response, "project", _project(self.directory.require(Project, item_id)))

    def on_delete_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        self.require_admin(request, "delete a project")
        self.directory.remove_project(item_id)
        response.status = 204


class _Users(_Resource):
    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        self.require_admin(request, "list users")
        _write_list(request, response, "users", map(_user, self.directory.store.all(User)))

    def on_post(self, request: falcon.Request, response: falcon.Response) -> None:
        self.require_admin(request, "create a user")
        new = web.body(request, _NewUser, "user")
        user = self.directory.add_user(
            name=new.name,
            password=new.password,
            description=new.description or "",
            enabled=new.enabled,
            email=new.email,
            default_project_id=new.default_project_id,
        )
        _write(request, response, "user", _user(user), 201)

    def on_get_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        if item_id != (caller := caller_of(request, self.tokens)).user_id:
            web.require_role(caller, "see another user", "admin")
        _write(request, response, "user", _user(self.directory.require(User, item_id)))

    def on_delete_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        self.require_admin(request, "delete a user")
        self.directory.remove_user(item_id)
        response.status = 204


class _Roles(_Resource):
    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        self.require_admin(request, "list roles")
        _write_list(request, response, "roles", map(_role, ROLES))

    def on_get_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        self.require_admin(request, "see a role")
        _write(request, response, "role", _role(_role_name(item_id)))

    def on_get_grants(self, request: falcon.Request, response: falcon.Response, item_id: str, user_id: str) -> None:
        self.require_admin(request, "list a user's roles")
        project, user = self.directory.require(Project, item_id), self.directory.require(User, user_id)
        _write_list(request, response, "roles", map(_role, sorted(user.grants.get(project.id, ()))))

    def on_put_grant(
        self, request: falcon.Request, response: falcon.Response, item_id: str, user_id: str, role_id: str
    ) -> None:
        self.require_admin(request, "grant a role")
        self.directory.grant(user_id, item_id, _role_name(role_id))
        response.status = 204

    def on_head_grant(
        self, request: falcon.Request, response: falcon.Response, item_id: str, user_id: str, role_id: str
    ) -> None:
        self.require_admin(request, "check a user's role")
        granted = self.directory.require(User, user_id).grants.get(item_id, ())
        response.status = 204 if _role_name(role_id) in granted else 404

    def on_delete_grant(
        self, request: falcon.Request, response: falcon.Response, item_id: str, user_id: str, role_id: str
    ) -> None:
        self.require_admin(request, "revoke a role")
        self.directory.revoke(user_id, item_id, _role_name(role_id))
        response.status = 204


class _Assignments(_Resource):
    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        self.require_admin(request, "list role assignments")
        if unknown := request.params.keys() - {"user.id", "scope.project.id", "role.id", "include_names"}:
            raise HttpError(400, f"Role assignments cannot be listed with {min(unknown)} here.")
        assignments = [
            {
                "user": {"id": user.id, "name": user.name, "domain": DOMAIN},
                "scope": {"project": {"id": project.id, "name": project.name, "domain": DOMAIN}},
                "role": {"id": fixed_id(role), "name": role},
            }
            for user in self.directory.store.all(User)
            if request.get_param("user.id") in (None, user.id)
            for project_id, roles in user.grants.items()
            if request.get_param("scope.project.id") in (None, project_id)
            and (project := self.directory.store.get(Project, project_id))
            for role in sorted(roles)
            if request.get_param("role.id") in (None, fixed_id(role))
        ]
        write_json(response, {"role_assignments": assignments, "links": {"self": request.uri, "next": None}})


def _role_name(role_id: str) -> str:
    for name in ROLES:
        if fixed_id(name) == role_id:
            return name
    raise HttpError(404, f"Could not find role: {role_id}.")


def _domain() -> View:
    return {**DOMAIN, "description": "The only domain.", "enabled": True, "tags": [], "options": {}}


def _project(project: Project) -> View:
    place = {"domain_id": DOMAIN["id"], "parent_id": DOMAIN["id"], "is_domain": False}
    return {**msgspec.structs.asdict(project), **place, "tags": [], "options": {}}


def _user(user: User) -> View:
    shown = {
        name: getattr(user, name) for name in ("id", "name", "description", "enabled", "email", "default_project_id")
    }
    return {**shown, "domain_id": DOMAIN["id"], "password_expires_at": None, "options": {}}


def _role(name: str) -> View:
    return {"id": fixed_id(name), "name": name, "domain_id": None, "description": None, "options": {}}


def _linked(request: falcon.Request, collection: str, view: View) -> View:
    return view | {"links": {"self": f"{request.prefix}/v3/{collection}/{view['id']}"}}


def _write(request: falcon.Request, response: falcon.Response, kind: str, view: View, status: int = 200) -> None:
    write_json(response, {kind: _linked(request, f"{kind}s", view)}, status)


def _write_list(request: falcon.Request, response: falcon.Response, collection: str, views: Iterable[View]) -> None:
    filters = {name: wanted for name in FILTERS if (wanted := request.get_param_as_list(name))}
    shown = [
        _linked(request, collection, view)
        for view in views
        if all(web.matches(view[name], wanted) for name, wanted in filters.items() if name in view)
    ]
    write_json(response, {collection: shown, "links": {"self": request.uri, "previous": None, "next": None}})
