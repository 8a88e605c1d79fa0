"""What these tests do through the Compute API."""

from tests.api.helpers import unique

HOST = "OS-EXT-SRV-ATTR:host"
ZONE = "OS-EXT-AZ:availability_zone"


def server_body(user, hints=None, **fields):
    return user.server_body(**{"networks": "none", **fields}) | {"os:scheduler_hints": hints or {}}


def ask(user, hints=None, **fields):
    return user.compute.post("/servers", server_body(user, hints, **fields))


def boot(user, hints=None, status="ACTIVE", **fields):
    reply = ask(user, hints, **fields)
    assert reply.status_code == 202, reply.text
    return user.wait_for(reply.json()["server"]["id"], status)


def host_of(cloud, server):
    return cloud.admin.server(server["id"])[HOST]


def outcome(cloud, user):
    """At rest, the sorted hosts of the project's ACTIVE servers. Any other was refused, and holds nothing."""
    cloud.assert_consistent()
    servers = cloud.admin.servers(f"all_tenants=1&project_id={user.project_id}")
    for server in servers:
        if server["status"] != "ACTIVE":
            assert (server["status"], server[HOST], cloud.allocations(server["id"])) == ("ERROR", None, {})
            assert "No valid host" in server["fault"]["message"]
    return sorted(server[HOST] for server in servers if server["status"] == "ACTIVE")


def add_group(user, policy, name=None, **rules):
    body = {"server_group": {"name": name or unique("group"), "policy": policy, "rules": rules}}
    return user.compute.post("/os-server-groups", body, expect=200).json()["server_group"]["id"]


def members(user, group_id):
    return user.compute.read(f"/os-server-groups/{group_id}")["server_group"]["members"]


def set_quota(cloud, user, *, own=False, expect=200, **limits):
    """That of the user's project, or their `own`."""
    path = f"/os-quota-sets/{user.project_id}?user_id={user.id if own else ''}"
    return cloud.admin.compute.put(path, {"quota_set": limits}, expect=expect)


def usage(user, *, own=False):
    shown = user.compute.read(f"/os-quota-sets/{user.project_id}/detail?user_id={user.id if own else ''}")["quota_set"]
    return {name: row["in_use"] for name, row in shown.items() if name != "id" and row["in_use"]}


class Aggregate:
    def __init__(self, cloud, zone=None, hosts=()):
        self._compute = cloud.admin.compute
        body = {"aggregate": {"name": unique("aggregate"), "availability_zone": zone}}
        created = self._compute.post("/os-aggregates", body, expect=200).json()["aggregate"]
        self.name, self.uuid, self.path = created["name"], created["uuid"], f"/os-aggregates/{created['id']}"
        for host in hosts:
            self.add(host)

    def show(self):
        return self._compute.read(self.path)["aggregate"]

    def update(self, expect=200, **fields):
        return self._compute.put(self.path, {"aggregate": fields}, expect=expect)

    def set(self, expect=200, **metadata):
        return self._compute.post(f"{self.path}/action", {"set_metadata": {"metadata": metadata}}, expect=expect)

    def add(self, host, expect=200):
        return self._compute.post(f"{self.path}/action", {"add_host": {"host": host}}, expect=expect)

    def remove(self, host, expect=200):
        return self._compute.post(f"{self.path}/action", {"remove_host": {"host": host}}, expect=expect)


def zones_of_hosts(cloud):
    return {
        service["host"]: service["zone"]
        for service in cloud.admin.compute.read("/os-services?binary=nova-compute")["services"]
    }


def providers_in(cloud, aggregate):
    listed = cloud.admin.placement.read(f"/resource_providers?member_of={aggregate.uuid}")["resource_providers"]
    return sorted(provider["name"] for provider in listed)
