"""A server as Amazon's EC2 would describe it: a tree of texts, in which each branch lists what is under it."""

from collections.abc import Mapping, Sequence

from wharfinger.apidb.records import Server

# Each only adds to the one before, so all get the newest's tree.
VERSIONS = (
    "1.0", "2007-01-19", "2007-03-01", "2007-08-29", "2007-10-10", "2007-12-15", "2008-02-01", "2008-09-01",
    "2009-04-04", "latest",
)  # fmt: skip

Tree = Mapping[str, "Tree | str | bytes"]


def look_up(server: Server, path: Sequence[str]) -> str | bytes | None:
    if not path:
        return "\n".join(VERSIONS)
    if path[0] not in VERSIONS:
        return None
    if list(path[1:]) == ["meta-data", "public-keys"] and (key := server.boot.keypair):
        return f"0={key.name}"
    found: Tree | str | bytes = _tree(server)
    for name in path[1:]:
        if not isinstance(found, Mapping) or name not in found:
            return None
        found = found[name]
    if isinstance(found, Mapping):
        return "\n".join(f"{name}/" if isinstance(found[name], Mapping) else name for name in sorted(found))
    return found


def _tree(server: Server) -> Tree:
    spec = server.guest_spec()
    addresses = [ip for vif in spec.vifs for ip in vif.ips if ":" not in ip.address]
    facts: dict[str, Tree | str] = {
        "ami-launch-index": str(spec.launch_index),
        **dict.fromkeys(("hostname", "local-hostname", "public-hostname"), spec.hostname),
        "instance-action": "none",
        "instance-id": f"i-{server.number:08x}",
        "instance-type": spec.flavor.name,
        "local-ipv4": next((ip.address for ip in addresses), ""),
        "placement": {"availability-zone": spec.availability_zone or ""},
        "public-ipv4": next((address for ip in addresses for address in ip.floating), ""),
        "reservation-id": server.reservation_id,
        "security-groups": "\n".join(sorted({name for vif in spec.vifs for name in vif.security_groups})),
    }
    if spec.keypair:
        facts["public-keys"] = {"0": {"openssh-key": spec.keypair.public_key}}
    return {"meta-data": facts} if spec.user_data is None else {"meta-data": facts, "user-data": spec.user_data}
