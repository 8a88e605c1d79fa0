"""A minimal HTTP client, which adds as little as possible to the times that it measures."""

from pathlib import Path
from typing import Any

import urllib3
import yaml

MICROVERSIONS = {"compute": "2.100", "placement": "1.39"}


class RequestFailed(Exception):
    """A request or operation had an unexpected result. Failures with the same message are counted together."""


class Endpoint:
    """One service. It keeps its connections open, neither retries nor follows redirects, and is safe for threads."""

    def __init__(self, url: str, headers: dict[str, str], timeout: float) -> None:
        self._url = url.rstrip("/")
        self._headers = {"Accept": "application/json", **headers}
        self._timeout = timeout
        self._pool = urllib3.PoolManager(maxsize=256, retries=False)

    def send(self, method: str, path: str, body: object = None, timeout: float = 0) -> urllib3.BaseHTTPResponse:
        url = self._url + path
        return self._pool.request(method, url, json=body, headers=self._headers, timeout=timeout or self._timeout)

    def expect(self, status: int, method: str, path: str, body: object = None) -> urllib3.BaseHTTPResponse:
        response = self.send(method, path, body)
        if response.status != status:
            raise RequestFailed(f"{method} {response.status}")
        return response

    def call(self, method: str, path: str, body: object = None) -> Any:
        """Return the JSON of a request that must succeed."""
        response = self.send(method, path, body)
        if response.status >= 300:
            raise RequestFailed(f"{method} {path}: {response.status} {response.data[:300]!r}")
        return response.json() if response.data else None


def login(clouds: Path, name: str, timeout: float = 120) -> dict[str, Endpoint]:
    """Log in with the password of an entry in a clouds.yaml. Returns the public endpoints, by service type."""
    cloud = yaml.safe_load(clouds.read_text())["clouds"][name]
    auth = cloud["auth"]

    def in_domain(kind: str, key: str) -> dict[str, Any]:
        domain_name = auth.get(f"{kind}_domain_name")
        domain = {"name": domain_name} if domain_name else {"id": auth.get(f"{kind}_domain_id", "default")}
        return {"name": auth[key], "domain": domain}

    user = in_domain("user", "username") | {"password": auth["password"]}
    project = {"id": auth["project_id"]} if "project_id" in auth else in_domain("project", "project_name")
    body = {"identity": {"methods": ["password"], "password": {"user": user}}, "scope": {"project": project}}
    keystone = Endpoint(auth["auth_url"].rstrip("/").removesuffix("/v3"), {}, timeout)
    response = keystone.send("POST", "/v3/auth/tokens", {"auth": body})
    if response.status != 201:
        raise RequestFailed(f"Logging in to the cloud {name} failed with status {response.status}.")

    def headers(service: str) -> dict[str, str]:
        version = {"OpenStack-API-Version": f"{service} {MICROVERSIONS[service]}"} if service in MICROVERSIONS else {}
        return {"X-Auth-Token": response.headers["X-Subject-Token"], **version}

    return {
        service["type"]: Endpoint(endpoint["url"], headers(service["type"]), timeout)
        for service in response.json()["token"]["catalog"]
        for endpoint in service["endpoints"]
        if endpoint["interface"] == "public" and cloud.get("region_name") in (None, endpoint.get("region_id"))
    }


def first_image_id(glance: Endpoint) -> str:
    return str(glance.call("GET", "/v2/images")["images"][0]["id"])
