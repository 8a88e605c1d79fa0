"""The ID of a hypervisor's node, which both the host and the conductor derive from the host's ID."""

import uuid


def sole_node_id(host_id: str) -> str:
    return str(uuid.uuid5(uuid.UUID(host_id), "node"))
