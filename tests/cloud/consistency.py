"""What Neutron, Cinder, its storage and the guests must hold for a project's servers, once those are at rest."""

from harness import until
from tests.api.helpers import HOST

# In the description of each port that Wharfinger makes.
PORT_TAG = "wharfinger:"


def assert_agree(cloud, user):
    def agree():
        servers = cloud.admin.servers(f"all_tenants=1&project_id={user.project_id}")
        assert [server for server in servers if server["OS-EXT-STS:task_state"]] == []
        _check_ports(cloud, user, servers)
        _check_volumes(cloud, user, servers)
        return True

    until(agree, 90, interval=0.3)


def links(cloud, volume_id):
    """The status of each attachment that Cinder has of the volume."""
    listed = cloud.admin.volume.read(f"/attachments?all_tenants=1&volume_id={volume_id}")["attachments"]
    return {link["id"]: link["status"] for link in listed}


def bindings(cloud, port_id):
    listed = cloud.admin.network.read(f"/v2.0/ports/{port_id}/bindings")["bindings"]
    return {binding["host"]: binding["status"] for binding in listed if binding["host"]}


def host_of(cloud, server_id):
    return cloud.admin.server(server_id)[HOST]


def guest(cloud, server_id):
    return cloud.hosts[host_of(cloud, server_id)].guests()[server_id]


def _check_ports(cloud, user, servers):
    shown = {
        address["OS-EXT-IPS-MAC:mac_addr"]: server
        for server in servers
        for addresses in server["addresses"].values()
        for address in addresses
    }
    ports = cloud.admin.network.read(f"/v2.0/ports?project_id={user.project_id}")["ports"]
    assert shown.keys() <= {port["mac_address"] for port in ports}
    for port in ports:
        if port["device_owner"].startswith("network:"):
            continue
        server = shown.get(port["mac_address"], {"id": "", HOST: None})
        assert server["id"] or not (port["description"].startswith(PORT_TAG) or port["device_owner"]), port
        assert (port["device_id"], port["binding:profile"]) == (server["id"], {})
        assert (port["binding:host_id"] or None) == server[HOST]
        if server["id"]:
            assert bindings(cloud, port["id"]) == ({server[HOST]: "ACTIVE"} if server[HOST] else {})
    for server in servers:
        if server[HOST]:
            own = [port["id"] for port in ports if port["device_id"] == server["id"]]
            assert sorted(guest(cloud, server["id"])["ports"]) == sorted(own)


def _check_volumes(cloud, user, servers):
    shown = {
        server["id"]: [item["id"] for item in server["os-extended-volumes:volumes_attached"]] for server in servers
    }
    volumes = user.volumes()
    assert set().union(*shown.values()) <= volumes.keys()
    for volume_id, volume in volumes.items():
        hosts = [server[HOST] for server in servers if volume_id in shown[server["id"]]]
        status = "in-use" if any(hosts) else "reserved" if hosts else "available"
        expected = status, sorted("attached" if host else "reserved" for host in hosts), sorted({*filter(None, hosts)})
        exported = sorted(cloud.neighbours.exported_to(volume_id))
        assert (volume["status"], sorted(links(cloud, volume_id).values()), exported) == expected
    for server in servers:
        if server[HOST]:
            own = {volume_id: volumes[volume_id]["size"] for volume_id in shown[server["id"]]}
            assert guest(cloud, server["id"])["volumes"] == own
