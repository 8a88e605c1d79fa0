"""One client's random requests, most of which the server's state allows."""

import functools
import time

from harness import Client
from tests.distributed.chaos import hosts

POPULATION = 8
GROUPS = [
    {"policy": "affinity"},
    {"policy": "anti-affinity"},
    {"policy": "anti-affinity", "rules": {"max_server_per_host": 2}},
]
MOVES = ["resize", "migrate", "shelve"]
CHOICES = {
    "ACTIVE": [*MOVES * 2, *["live"] * 3, "rebuild", "createImage", "os-stop", "reboot", "pause", "suspend", "delete"],
    "SHUTOFF": [*MOVES, "rebuild", "createImage", *["os-start"] * 4, "delete"],
    "PAUSED": ["live", "unpause", "unpause"],
    "SUSPENDED": ["resume"],
    "VERIFY_RESIZE": [*["confirmResize", "revertResize"] * 5, "delete"],
    "SHELVED": ["unshelve"],
    "SHELVED_OFFLOADED": [*["unshelve"] * 8, "delete"],
    "ERROR": ["delete"],
}
# Their disks are of one size, since none may shrink.
FLAVORS = [{"id": f"c{size}", "name": f"c{size}", "vcpus": size, "ram": 256 * size, "disk": 1} for size in (1, 2, 3)]


class Workload:
    """It has a project of its own, and so also finds the servers whose creation it heard no answer to."""

    def __init__(self, cloud, history, rng, metadata=None):
        self.history, self.rng, self.hosts = history, rng, cloud.hosts
        user = cloud.new_user("admin")
        self.apis = [Client(url, user.token, "compute") for url in cloud.api_urls]
        self.new_server = user.server_body(metadata=metadata and dict(metadata))["server"]
        self.groups = [
            user.compute.post("/os-server-groups", {"server_group": {"name": "g", **group}}, expect=200).json()
            for group in GROUPS
        ]

    def run(self, ended):
        while not ended.wait(self.rng.uniform(0.05, 0.3)):
            if listed := self._ask("GET", "/servers/detail"):
                self._do_something(listed.json()["servers"])

    def _ask(self, method, path, body=None):
        return self.history.attempt(self.rng.choice(self.apis), method, path, body)

    def _do_something(self, servers):
        rng = self.rng
        self.history.note_errors(servers)
        idle = [server for server in servers if not server["OS-EXT-STS:task_state"]]
        if len(servers) < rng.uniform(POPULATION / 2, POPULATION + 1):
            server_id = self._create()
        elif idle:
            server = rng.choice(idle)
            server_id = server["id"]
            self._operate(server, rng.choice(CHOICES[server["status"]]))
        else:
            # Slowly, so that most operations outlive the outage that holds them up.
            server_id = rng.choice(servers)["id"] if rng.random() < 0.2 else None
        if server_id and rng.random() < 0.06:
            time.sleep(rng.uniform(0, 0.3))
            self._delete(server_id)

    def _create(self):
        body = {"server": self.new_server | {"flavorRef": self.rng.choice(FLAVORS)["id"]}}
        if self.rng.random() < 0.35:
            body["server"]["name"] = "member"
            body["os:scheduler_hints"] = {"group": self.rng.choice(self.groups)["server_group"]["id"]}
        if response := self._ask("POST", "/servers", body):
            server_id = response.json()["server"]["id"]
            self.history.created.add(server_id)
            return server_id
        return None

    def _delete(self, server_id):
        self.history.deletes.setdefault(server_id, False)
        if self._ask("DELETE", f"/servers/{server_id}"):
            self.history.deletes[server_id] = True

    def _operate(self, server, action):
        write = self._writer(server)
        write()
        if action == "delete":
            self._delete(server["id"])
        elif action == "live":
            self._live_migrate(server)
        else:
            self._ask("POST", f"/servers/{server['id']}/action", {action: self._arguments(server, action)})
        write()

    def _arguments(self, server, action):
        others = [flavor["id"] for flavor in FLAVORS if flavor["name"] != server["flavor"]["original_name"]]
        return {
            "resize": {"flavorRef": self.rng.choice(others)},
            "rebuild": {"imageRef": self.new_server["imageRef"]},
            "createImage": {"name": "snapshot"},
            "reboot": {"type": self.rng.choice(["HARD", "SOFT"])},
        }.get(action)

    def _live_migrate(self, server):
        path = f"/servers/{server['id']}"
        body = {"os-migrateLive": {"host": None, "block_migration": "auto"}}
        if self.rng.random() < 0.65:
            self._ask("POST", f"{path}/action", body)
            return
        with self.hosts[server["OS-EXT-SRV-ATTR:host"]].switched("hold/live"):
            self._ask("POST", f"{path}/action", body)
            time.sleep(self.rng.uniform(0, 0.6))
            if listed := self._ask("GET", f"{path}/migrations"):
                for migration in listed.json()["migrations"]:
                    self._ask("DELETE", f"{path}/migrations/{migration['id']}")

    def _writer(self, server):
        """A function that writes as the present guest, while that runs. A revert undoes what a later one wrote."""
        if server["status"] == "ACTIVE":
            host = self.hosts[server["OS-EXT-SRV-ATTR:host"]]
            for guest in hosts.running(host):
                if guest["server"] == server["id"]:
                    return functools.partial(self._write, host, guest)
        return lambda: None

    def _write(self, host, guest):
        with hosts.standing_still(host):
            if guest in hosts.running(host):
                now = time.time()
                with open(guest["disks"], "a") as disk:
                    disk.write(line := f"Written at {now}.\n")
                self.history.written[guest["server"]][line] = now
