"""`wharfinger up --driver ironic` on the real ironic, as the operator of both sees them."""

import contextlib
import json
import uuid

from harness import Cloud, until
from tests.ironic.proxy import Proxy
from tests.ironic.service import shared_ironic

HOST, NODE = "OS-EXT-SRV-ATTR:host", "OS-EXT-SRV-ATTR:hypervisor_hostname"
NO_SIZES = {"resources:VCPU": "0", "resources:MEMORY_MB": "0", "resources:DISK_GB": "0"}
SHARDS = ("host1", "host2", "nobody")
CONFIG = "[ironic]\nlist_interval = 1\napi_retry_interval = 1\n"


@contextlib.contextmanager
def running_site(folder, *arguments, options=""):
    ironic = shared_ironic()
    with contextlib.ExitStack() as stack:
        for shard in SHARDS:
            stack.callback(ironic.remove, shard)
        proxy = stack.enter_context(Proxy(ironic.url))
        flags = ("--driver", "ironic", "--ironic-url", proxy.url, *arguments)
        cloud = stack.enter_context(Cloud(folder / "cloud", *flags, config=CONFIG + options))
        ironic.neutron.upstream = cloud.admin.network.url
        ironic.neutron.added_headers = {"X-Auth-Token": cloud.admin.token}
        yield Site(ironic, proxy, cloud)


def new_class():
    """A test's own, so that its servers get only its nodes."""
    return f"CUSTOM_C{uuid.uuid4().hex[:8].upper()}"


def in_ironic(resource_class):
    return resource_class.removeprefix("CUSTOM_").lower()


class Site:
    def __init__(self, ironic, proxy, cloud):
        self.ironic, self.proxy, self.cloud, self.admin = ironic, proxy, cloud, cloud.admin

    def rack(self, count=1, shard="host1", **fields):
        """A new class, a flavor that asks for it, and its nodes, once they can be had."""
        resource_class = new_class()
        fields["resource_class"] = in_ironic(resource_class)
        node_ids = [self.ironic.enrol(shard, **fields) for _ in range(count)]
        until(lambda: self.candidates(resource_class) == set(node_ids))
        return resource_class, self.flavor_for(resource_class), *node_ids

    def flavor(self, specs=None, **sizes):
        body = {"name": uuid.uuid4().hex, "vcpus": 8, "ram": 16384, "disk": 100} | sizes
        flavor_id = self.admin.compute.post("/flavors", {"flavor": body}, expect=200).json()["flavor"]["id"]
        if specs:
            self.admin.compute.post(f"/flavors/{flavor_id}/os-extra_specs", {"extra_specs": specs}, expect=200)
        return flavor_id

    def flavor_for(self, resource_class, **specs):
        return self.flavor({f"resources:{resource_class}": "1", **NO_SIZES, **specs})

    def new_image(self):
        body = {"name": "other", "disk_format": "raw", "container_format": "bare"}
        image_id = self.admin.image.post("/v2/images", body, expect=201).json()["id"]
        octets = {"Content-Type": "application/octet-stream"}
        self.admin.image.put(f"/v2/images/{image_id}/file", data=bytes(512), headers=octets, expect=204)
        return image_id

    def candidates(self, resource_class):
        response = self.admin.placement.get(f"/allocation_candidates?resources={resource_class}:1")
        assert response.ok, response.text
        return set(response.json()["provider_summaries"])

    def inventory(self, node_id):
        return self.admin.placement.get(f"/resource_providers/{node_id}/inventories", expect=200).json()["inventories"]

    def instance_info(self, node_id):
        """Ironic's API masks the config drive."""
        [(stored,)] = self.ironic.sql("SELECT instance_info FROM nodes WHERE uuid = ?", node_id)
        return json.loads(stored)

    def has_no_room_for(self, flavor_id):
        server_id = self.admin.create(flavorRef=flavor_id)
        fault = self.admin.wait_for(server_id, "ERROR")["fault"]["message"]
        self.admin.delete(server_id)
        return "No valid host" in fault and "bare-metal" not in fault

    def let_hosts_list(self, times=2):
        """Until each has listed its nodes so often."""
        since, shards = len(self.proxy.requests), [f"shard={host}" for host in self.cloud.hosts]

        def listings(shard):
            return sum(shard in each.path and "marker=" not in each.path for each in self.proxy.requests[since:])

        # One more has begun only when those before it are over.
        until(lambda: min(map(listings, shards)) > times)

    def assert_consistent(self):
        """And the servers are the instances that ironic has for the cloud, node for node and power for power."""
        self.cloud.assert_consistent()
        ours = "SELECT instance_uuid, uuid, power_state FROM nodes WHERE instr(instance_info, 'wharfinger_claim')"
        powers = {"ACTIVE": "power on", "SHUTOFF": "power off"}
        assert set(self.ironic.sql(ours)) == {
            (server["id"], node_id, powers[server["status"]])
            for server in self.admin.servers("all_tenants=1")
            if (node_id := server[NODE])
        }
        assert "Traceback" not in self.cloud.logs()

    def clear(self):
        self.admin.delete(*(server["id"] for server in self.admin.servers("all_tenants=1")))
        self.assert_consistent()
