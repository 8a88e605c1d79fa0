"""One of the two clouds: its users, the IDs that it chose, and its replies in a form that can be compared."""

import hashlib
import json
import re
import urllib.parse
from typing import Any

from conformance.nova.differential.exchange import LEGACY, Reply, Request
from harness import User, until
from harness.http import ServerError

HOSTS = ("host1", "host2")
ALL_SERVERS = "/servers?all_tenants=1"
MASKS = (
    (re.compile(r"http://127\.0\.0\.1:\d+/+"), "<url>/"),
    (re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{56}\b"), "<id>"),
    # The format of a time is compared, but not its digits.
    (re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(\.\d{6})?"), r"<date>\1<time>"),
    (re.compile(r"\br-[0-9a-z]{8,16}\b"), "<reservation>"),
    (re.compile(r"\binstance-[0-9a-f]{8}\b"), "<guest>"),
)
# Values that a cloud draws at random, or that depend on the time or on the driver.
VARIABLE = re.compile(
    r"adminPass|.*:root_device_name|dest_host|private_key|output|uptime|hours|total_hours|total_\w+_usage"
)
# Requests import only Ed25519 keys.
GENERATED_KEYS = ("ssh-rsa ", "-----BEGIN CERTIFICATE")
# The API promises no order for these lists.
UNORDERED = ("tags", "hosts", "members", "flavor_access", "availabilityZoneInfo", "server_groups", "aggregates")


def _in_path(name: str) -> str:
    """Nova accepts a name that ends with a newline, and drops one newline from the end of a path."""
    return urllib.parse.quote(name + "\n" * name.endswith("\n"))


class Side:
    def __init__(self, operator: User, image_id: str) -> None:
        self.users = {"admin": operator.add_user("admin"), "member": operator.add_user("member")}
        self.ids = {f"<{name}'s project>": user.project_id for name, user in self.users.items()}
        self.ids |= {f"<{name}>": user.id for name, user in self.users.items()}
        for name, user in self.users.items():
            for host in HOSTS:
                self.ids[f"<{host} for {name}>"] = hashlib.sha224((user.project_id + host).encode()).hexdigest()
        self.ids["<image>"] = image_id
        self.ids["<service>"] = operator.compute.read(f"/os-services?host={HOSTS[0]}")["services"][0]["id"]
        self._compute = self.users["admin"].compute
        self._fixed_ids = dict(self.ids)

    def send(self, request: Request, name: str = "") -> Reply:
        """Send the request, and wait until its work is done. `name` will stand for what it creates."""
        query = urllib.parse.urlencode([(key, self._with_ids(value)) for key, value in request.query])
        path = f"{urllib.parse.quote(self._with_ids(request.path))}?{query}".rstrip("?")
        body, client = json.loads(self._with_ids(json.dumps(request.body))), self.users[request.user].compute
        root, version = (client.url, f"2.{request.minor}") if request.minor != LEGACY else (client.url[:-2], None)
        try:
            response = client.request(request.method, root + path, body, version=version)
        except ServerError as error:
            return Reply(500, None, str(error))
        document: Any = response.json() if response.content and "json" in response.headers["Content-Type"] else None
        if not response.ok:
            ((kind, fault),) = (document or {"": {}}).items()
            return Reply(response.status_code, {"error": [kind, fault.get("code")]}, fault.get("message", ""))
        if name:
            self.ids[name] = str(next(iter(document.values()))["id"])
        if request.method == "DELETE" and request.path.startswith("/os-aggregates/<"):
            # SQLite gives the number of the newest aggregate to the next one, once it is deleted.
            self.ids[request.path.rpartition("/")[2]] = "999999"
        if request.method != "GET" and request.path.startswith("/servers"):
            self.ids["<request>"] = response.headers["X-OpenStack-Request-ID"]
            self._wait_for_servers(request)
        return Reply(
            response.status_code, self._masked(document), "", self._masked(response.headers.get("Location", ""))
        )

    def clear(self) -> None:
        """Remove all that requests have made."""
        compute = self._compute
        for server in compute.read(ALL_SERVERS)["servers"]:
            compute.delete(f"/servers/{server['id']}")
        until(lambda: not compute.read(ALL_SERVERS)["servers"])
        for flavor in compute.read("/flavors?is_public=none")["flavors"]:
            compute.delete(f"/flavors/{_in_path(flavor['id'])}", expect=202)
        images = self.users["admin"].image
        for image in images.read("/v2/images?visibility=all")["images"]:
            if image["id"] != self.ids["<image>"]:
                # The image of a shelved server may have gone with it.
                images.delete(f"/v2/images/{image['id']}")
        for group in compute.read("/os-server-groups?all_projects=1")["server_groups"]:
            compute.delete(f"/os-server-groups/{group['id']}", expect=204)
        for aggregate in compute.read("/os-aggregates")["aggregates"]:
            path = f"/os-aggregates/{aggregate['id']}"
            for host in aggregate["hosts"]:
                compute.post(f"{path}/action", {"remove_host": {"host": host}}, expect=200)
            compute.delete(path, expect=200)
        for user in self.users.values():
            compute.delete(f"/os-quota-sets/{user.project_id}", expect=202)
            for item in user.compute.read("/os-keypairs")["keypairs"]:
                user.compute.delete(f"/os-keypairs/{_in_path(item['keypair']['name'])}", expect=204)
        for host in HOSTS:
            for change, fields in (("enable", {}), ("force-down", {"forced_down": False})):
                body = {"host": host, "binary": "nova-compute", **fields}
                compute.put(f"/os-services/{change}", body, version="2.52", expect=200)
        self.ids = dict(self._fixed_ids)

    def _wait_for_servers(self, request: Request) -> None:
        # Nova shows no task while it confirms a resize.
        passing = ("BUILD", "VERIFY_RESIZE") if request.action == "confirmResize" else ("BUILD",)

        def is_done() -> bool:
            # No request changes more than the newest two.
            servers = self._compute.read("/servers/detail?all_tenants=1&limit=2")["servers"]
            return not any(server["OS-EXT-STS:task_state"] or server["status"] in passing for server in servers)

        until(is_done, interval=0.25)

    def _with_ids(self, text: str) -> str:
        return re.sub(r"<[\w' ]+>", lambda word: self.ids.get(word[0], word[0]), text)

    def _masked(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            # Each database numbers these rows itself.
            masks = {"id": "<number>"} if type(value.get("id")) is int else {}
            if str(value.get("public_key")).startswith(GENERATED_KEYS):
                masks |= dict.fromkeys(("public_key", "fingerprint"), "<generated>")
            # Nova's fake driver does not really pause, suspend or rescue a guest, whose state may then be reset.
            if value.get("OS-EXT-STS:vm_state") in ("paused", "suspended", "rescued", "error"):
                masks["OS-EXT-STS:power_state"] = "<any>"
            return {name: self._masked(item, name) for name, item in value.items()} | masks
        if isinstance(value, list):
            items = [self._masked(item, key) for item in value]
            return sorted(items, key=lambda item: json.dumps(item, sort_keys=True)) if key in UNORDERED else items
        if value is not None and VARIABLE.fullmatch(key):
            return "<any>"
        if not isinstance(value, str):
            return value
        if key == "href":
            path, mark, query = urllib.parse.unquote_plus(value).partition("?")
            value = path + mark + "&".join(sorted(query.split("&")))
        for name, chosen in self.ids.items():
            # A short ID, such as an aggregate's number, is also part of other texts.
            value = value.replace(chosen, name) if len(chosen) >= 32 else value
        for pattern, mask in MASKS:
            value = pattern.sub(mask, value)
        return value
