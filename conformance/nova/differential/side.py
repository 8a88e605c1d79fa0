"""One of the two clouds: its users, the IDs that it chose, and its replies in a form that can be compared."""

import contextlib
import json
import re
import time
import urllib.parse
from typing import Any

from conformance.nova.differential.exchange import Reply, Request
from harness import User, until
from harness.http import ServerError

HOSTS = ("host1", "host2")
MASKS = (
    (re.compile(r"http://127\.0\.0\.1:\d+"), "<url>"),
    (re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{56}\b"), "<id>"),
    # The format of a time is compared, but not its digits.
    (re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(\.\d{6})?"), r"<date>\1<time>"),
    (re.compile(r"\br-[0-9a-z]{8,16}\b"), "<reservation>"),
    (re.compile(r"\binstance-[0-9a-f]{8}\b"), "<guest>"),
    (re.compile(r"\bhost[12]\b"), "<a host>"),
)
# Values that a cloud draws at random, or that depend on the time or on the driver.
VARIABLE = re.compile(r"adminPass|.*:root_device_name|private_key|uptime|hours|total_hours|total_\w+_usage")
# The API promises no order for these lists.
UNORDERED = ("tags", "members", "flavor_access", "availabilityZoneInfo", "server_groups", "aggregates")


class Side:
    def __init__(self, operator: User) -> None:
        self.users = {"admin": operator.add_user("admin"), "member": operator.add_user("member")}
        self.ids = {f"<{name}'s project>": user.project_id for name, user in self.users.items()}
        self.ids |= {f"<{name}>": user.id for name, user in self.users.items()}
        self._compute = self.users["admin"].compute
        self._fixed_ids = dict(self.ids)

    def send(self, request: Request, name: str = "") -> Reply:
        """Send the request, and wait until its work is done. `name` will stand for what it creates."""
        query = urllib.parse.urlencode([(key, self._with_ids(value)) for key, value in request.query])
        path = f"{urllib.parse.quote(self._with_ids(request.path))}?{query}".rstrip("?")
        body, client = json.loads(self._with_ids(json.dumps(request.body))), self.users[request.user].compute
        try:
            response = client.request(request.method, path, body, version=f"2.{request.minor}")
        except ServerError as error:
            return Reply(500, None, str(error))
        document: Any = response.json() if response.content and "json" in response.headers["Content-Type"] else None
        if not response.ok:
            ((kind, fault),) = (document or {"": {}}).items()
            return Reply(response.status_code, {"error": [kind, fault.get("code")]}, fault.get("message", ""))
        if name:
            self.ids[name] = str(next(iter(document.values()))["id"])
        if request.method == "POST" and request.path == "/servers":
            # Nova lists servers that were created in the same second in the order of their random IDs.
            time.sleep(1)
        if request.method != "GET" and request.path.startswith("/servers"):
            self._wait_for_servers(request)
        if request.method == "POST" and request.path == "/os-keypairs" and "private_key" in document["keypair"]:
            document["keypair"] |= dict.fromkeys(("public_key", "fingerprint"), "<generated>")
        return Reply(response.status_code, self._masked(document))

    def clear(self) -> None:
        """Remove all that requests have made."""
        compute = self._compute
        for server in self._servers():
            compute.delete(f"/servers/{server['id']}")
        until(lambda: not self._servers())
        for flavor in compute.read("/flavors?is_public=none")["flavors"]:
            compute.delete(f"/flavors/{urllib.parse.quote(flavor['id'])}", expect=202)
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
                user.compute.delete(f"/os-keypairs/{urllib.parse.quote(item['keypair']['name'])}", expect=204)
        for host in HOSTS:
            for change, fields in (("enable", {}), ("force-down", {"forced_down": False})):
                body = {"host": host, "binary": "nova-compute", **fields}
                compute.put(f"/os-services/{change}", body, version="2.52", expect=200)
        self.ids = dict(self._fixed_ids)

    def keep(self, name: str, value: str) -> None:
        self.ids[name] = self._fixed_ids[name] = value

    def _servers(self) -> list[dict[str, Any]]:
        return list(self._compute.read("/servers/detail?all_tenants=1")["servers"])

    def _wait_for_servers(self, request: Request) -> None:
        # Nova shows no task while it confirms a resize.
        passing = ("BUILD", "VERIFY_RESIZE") if request.action == "confirmResize" else ("BUILD",)

        def is_done() -> bool:
            servers = self._servers()
            with contextlib.suppress(StopIteration):
                host = next(s["OS-EXT-SRV-ATTR:host"] for s in servers if s["id"] == self.ids.get("<server>"))
                self.ids["<own host>"], self.ids["<other host>"] = HOSTS if host != HOSTS[1] else reversed(HOSTS)
            return not any(server["OS-EXT-STS:task_state"] or server["status"] in passing for server in servers)

        until(is_done, interval=0.5)

    def _with_ids(self, text: str) -> str:
        return re.sub(r"<[\w' ]+>", lambda word: self.ids.get(word[0], word[0]), text)

    def _masked(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            # Each database numbers these rows itself.
            masks = {"id": "<number>"} if type(value.get("id")) is int else {}
            # Nova's fake driver does not really pause, suspend or rescue a guest, whose state may then be reset.
            if value.get("OS-EXT-STS:vm_state") in ("paused", "suspended", "rescued", "error"):
                masks["OS-EXT-STS:power_state"] = "<any>"
            return {name: self._masked(item, name) for name, item in value.items()} | masks
        if isinstance(value, list):
            items = [self._masked(item, key) for item in value]
            return sorted(items, key=lambda item: json.dumps(item, sort_keys=True)) if key in UNORDERED else items
        if key == "updated_at" or (value is not None and VARIABLE.fullmatch(key)):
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
