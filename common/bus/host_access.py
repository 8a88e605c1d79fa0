"""What a host's user may do on its cell's vhost: read its own queue, and write to the cell.

Orders reach a host through the default exchange, by the name of its queue. So the host needs no right on an exchange
that carries the orders of others, and the conductor uses nothing that the host could delete or redefine.

Hosts write to one of the broker's built-in exchanges. A client declares any other exchange before it publishes, and the
right to declare is the right to delete. Only the cell's queues for hosts are bound there, since a writer can reach
every queue of an exchange, whatever the routing key.
"""

import re

from wharfinger.common.bus.interface import host_topic

REPORTS_EXCHANGE = "amq.direct"


def user(host_id: str) -> str:
    return host_topic(host_id)


def permissions(host_id: str) -> dict[str, str]:
    """oslo.messaging declares two exchanges and three queues for a listener, whose names all begin with its topic."""
    own = "^" + host_topic(host_id).replace(".", r"\.")
    return {"configure": own, "read": own, "write": f"{own}|^{re.escape(REPORTS_EXCHANGE)}$"}
