"""Calls to the QEMU guest agent. The tenant controls it, so it may never answer, or answer with any text."""

import logging
import xml.etree.ElementTree as ET

import libvirt

from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.guest_context import GuestContext

LOG = logging.getLogger(__name__)

CONNECTED = "devices/channel/target[@name='org.qemu.guest_agent.0'][@state='connected']"
PASSWORD_SECONDS = 15


def is_connected(domain: libvirt.virDomain) -> bool:
    return ET.fromstring(domain.XMLDesc()).find(CONNECTED) is not None


def set_password(call: GuestContext, user: str, password: str) -> None:
    found = call.wait_until_idle()
    if not (found.active and found.power.live and is_connected(found.active)):
        raise DriverError("The password cannot be changed, since the guest runs no QEMU guest agent.")
    found.active.agentSetResponseTimeout(PASSWORD_SECONDS)
    try:
        found.active.setUserPassword(user, password)
    except libvirt.libvirtError as error:
        # The error's text is the agent's, and may quote the password.
        code = error.get_error_code()
        LOG.warning("Server %s: its agent did not change a password: libvirt's error %s.", call.guest.server_id, code)
        raise DriverError(f"The guest's agent did not change the password of {user[:255]}.") from None
