"""Reaching a demo guest through its loopback port, as a user of `wharfinger up` does."""

import http.client
import json
import uuid

from harness import until
from harness.http import Json
from wharfinger.common.guest import loopback_ports
from wharfinger.common.model import FixedIp, Vif
from wharfinger.standalone.services.loopback_ports import choose

BOOT_SECONDS = 300


def loopback_address(server: Json, guest_port: int = 80) -> str:
    """`server` is as the API shows it."""
    return str(server["metadata"][f"loopback:{guest_port}"])


def ask_guest(server: Json) -> Json:
    return ask(loopback_address(server))


def ask(address: str) -> Json:
    """Wait for the guest's status page, and return it. Its `boot_id` changes only when it boots."""

    def answer() -> Json | None:
        connection = http.client.HTTPConnection(address, timeout=3)
        try:
            connection.request("GET", "/")
            return dict(json.loads(connection.getresponse().read()))
        except (OSError, http.client.HTTPException):
            return None
        finally:
            connection.close()

    return until(answer, timeout=BOOT_SECONDS)


def forwarded_vif(address: str = "10.0.0.7", cidr: str = "10.0.0.0/16") -> tuple[Vif, str]:
    """For tests without a cloud: a port, and the loopback address that leads to the guest's HTTP."""
    ports = choose([80], lambda port: False)
    vif = Vif(
        port_id=str(uuid.uuid4()),
        mac="fa:16:3e:00:00:07",
        network_id=str(uuid.uuid4()),
        network_name="private",
        vif_type="ovs",
        ips=(FixedIp(address=address, subnet_id=str(uuid.uuid4()), cidr=cidr),),
        details={loopback_ports.DETAIL: ports},
    )
    return vif, f"{loopback_ports.ADDRESS}:{ports['80']}"
