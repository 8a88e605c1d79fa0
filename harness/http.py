"""Plain HTTP to a cloud's services, as one of its users."""

import functools
import threading
import uuid
from collections.abc import Mapping
from typing import Any

import requests

from harness.waiting import TIMEOUT, until

Json = dict[str, Any]

MICROVERSIONS = {"compute": "2.100", "placement": "1.39", "volume": "3.65"}


class ServerError(Exception):
    """An unexpected 500 from one of our APIs. It is not an AssertionError, which `until` would retry."""


class Client:
    """`get`, `post`, `put`, `patch` and `delete` take a path and a JSON body, and return a requests.Response.

    `expect=STATUS` asserts the status, and an unexpected 500 from an API with microversions raises ServerError.
    `version=` picks a microversion, and None sends none. Other keywords go to requests.
    It may be shared between threads.
    """

    def __init__(self, url: str, token: str | None = None, service: str = "") -> None:
        self.url = url.rstrip("/")
        self.token = token
        self.service = service
        self._local = threading.local()

    def request(
        self,
        method: str,
        path: str,
        json: Any = None,
        *,
        expect: int | None = None,
        headers: Mapping[str, str] | None = None,
        **options: Any,
    ) -> requests.Response:
        sent = {"X-Auth-Token": self.token} if self.token is not None else {}
        if version := options.pop("version", MICROVERSIONS.get(self.service)):
            sent["OpenStack-API-Version"] = f"{self.service} {version}"
        url = path if path.startswith("http://") else self.url + path
        options.setdefault("timeout", TIMEOUT)
        response = self._session().request(method, url, json=json, headers={**sent, **(headers or {})}, **options)
        if response.status_code == 500 != expect and self.service in MICROVERSIONS:
            raise ServerError(f"{method} {path}: 500 {response.text}")
        assert expect in (None, response.status_code), f"{method} {path}: {response.status_code} {response.text}"
        return response

    get = functools.partialmethod(request, "GET")
    post = functools.partialmethod(request, "POST")
    put = functools.partialmethod(request, "PUT")
    patch = functools.partialmethod(request, "PATCH")
    delete = functools.partialmethod(request, "DELETE")

    def read(self, path: str, **options: Any) -> Any:
        """The JSON of a GET that must succeed."""
        return self.get(path, expect=200, **options).json()

    def _session(self) -> requests.Session:
        if not hasattr(self._local, "session"):
            self._local.session = requests.Session()
            self._local.session.trust_env = False
        session: requests.Session = self._local.session
        return session


class User:
    """Logs in, and has a Client for each service: `compute`, `placement`, `identity`, `image`, `network`, `volume`.

    Paths follow the catalog's URL: /servers, /users and /volumes, but /v2/images and /v2.0/ports.
    """

    def __init__(self, auth_url: str, username: str, password: str, project_name: str) -> None:
        domain = {"id": "default"}
        user = {"name": username, "password": password, "domain": domain}
        auth = {
            "identity": {"methods": ["password"], "password": {"user": user}},
            "scope": {"project": {"name": project_name, "domain": domain}},
        }
        response = Client(auth_url).post("/auth/tokens", {"auth": auth}, expect=201)
        self.token = response.headers["X-Subject-Token"]
        self.token_body = token = response.json()["token"]
        self.id, self.project_id, self.project_name = token["user"]["id"], token["project"]["id"], project_name
        clients = {
            service["type"]: Client(service["endpoints"][0]["url"], self.token, service["type"])
            for service in token["catalog"]
        }
        self.compute, self.placement = clients["compute"], clients["placement"]
        self.identity, self.image, self.network = clients["identity"], clients["image"], clients["network"]
        # The last release has no volume service. Its microversions have another name than its catalog entry.
        if volume := clients.get("block-storage"):
            self.volume = Client(volume.url, self.token, "volume")

    @functools.cached_property
    def image_id(self) -> str:
        return str(self.image.read("/v2/images?name=demo")["images"][0]["id"])

    @functools.cached_property
    def network_id(self) -> str:
        return str(self.network.read("/v2.0/networks?name=private")["networks"][0]["id"])

    def add_user(self, role: str = "member", project_of: "User | None" = None) -> "User":
        """As an admin, make a user with that role in a new project, or in the project of another User."""
        identity, name, password = self.identity, f"user-{uuid.uuid4().hex[:8]}", uuid.uuid4().hex
        if project_of:
            project = {"id": project_of.project_id, "name": project_of.project_name}
        else:
            project = identity.post("/projects", {"project": {"name": name}}, expect=201).json()["project"]
        user = identity.post("/users", {"user": {"name": name, "password": password}}, expect=201).json()["user"]
        role_id = identity.read(f"/roles?name={role}")["roles"][0]["id"]
        identity.put(f"/projects/{project['id']}/users/{user['id']}/roles/{role_id}", expect=204)
        return User(identity.url, name, password, project["name"])

    def server_body(self, **fields: object) -> Json:
        """A request for an m1.tiny of `demo` on `private`. A field given as None is left out."""
        usual = {"name": "vm", "imageRef": self.image_id, "flavorRef": "1", "networks": [{"uuid": self.network_id}]}
        return {"server": {name: value for name, value in (usual | fields).items() if value is not None}}

    def create(self, **fields: object) -> str:
        """Request a server, and return its ID without waiting."""
        return str(self.compute.post("/servers", self.server_body(**fields), expect=202).json()["server"]["id"])

    def boot(self, **fields: object) -> Json:
        """Create a server, and return it once it is ACTIVE."""
        return self.wait_for(self.create(**fields), "ACTIVE")

    def server(self, server_id: str) -> Json:
        return dict(self.compute.read(f"/servers/{server_id}")["server"])

    def servers(self, query: str = "") -> list[Json]:
        return list(self.compute.read(f"/servers/detail?{query}")["servers"])

    def act(self, server_id: str, action: str, body: Any = None, expect: int | None = 202) -> requests.Response:
        return self.compute.request("POST", f"/servers/{server_id}/action", {action: body}, expect=expect)

    def wait_for(self, server_id: str, status: str, timeout: float = TIMEOUT) -> Json:
        """Return the server once it has that status and no task. Fail at once if it goes to ERROR instead."""

        def finished() -> Json:
            server = self.server(server_id)
            assert server["OS-EXT-STS:task_state"] is None, server
            assert server["status"] in (status, "ERROR"), server
            return server

        server = until(finished, timeout)
        assert server["status"] == status, server.get("fault")
        return server

    def delete(self, *server_ids: str) -> None:
        """Delete servers, and wait until they are no longer shown."""
        for server_id in server_ids:
            self.compute.delete(f"/servers/{server_id}", expect=204)
        for server_id in server_ids:
            until(functools.partial(self._is_deleted, server_id))

    def _is_deleted(self, server_id: str) -> bool:
        return self.compute.request("GET", f"/servers/{server_id}").status_code == 404
