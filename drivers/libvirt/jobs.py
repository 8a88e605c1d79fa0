"""libvirt's long jobs. They go on when the daemon that began them dies, and a domain has one at a time."""

from typing import Any

import libvirt

from wharfinger.drivers.libvirt.call import Call
from wharfinger.drivers.libvirt.census import SAVING, STARTING, Found
from wharfinger.drivers.libvirt.connection import ignoring

MIGRATION = libvirt.VIR_DOMAIN_JOB_OPERATION_MIGRATION_OUT
BACKUP = libvirt.VIR_DOMAIN_JOB_OPERATION_BACKUP
SAVE = libvirt.VIR_DOMAIN_JOB_OPERATION_SAVE
# What libvirt says of a domain that has just stopped, or of a job that has just ended.
TOO_LATE = (libvirt.VIR_ERR_OPERATION_INVALID, libvirt.VIR_ERR_NO_DOMAIN)


def current(domain: libvirt.virDomain | None) -> dict[str, Any]:
    """Its statistics, which are empty if there is none."""
    try:
        stats = domain.jobStats() if domain else {}
    except libvirt.libvirtError as error:
        # If QEMU exits while it is being asked, the error may be of any kind.
        if error.get_error_code() in TOO_LATE or not (domain and domain.isActive()):
            return {}
        raise
    return stats if "operation" in stats else {}


def abort(domain: libvirt.virDomain) -> None:
    with ignoring(*TOO_LATE):
        domain.abortJob()


def settle(call: Call) -> Found:
    """The whole guest, once no job of an earlier call holds it. A copy that nobody waits for is given up."""
    while True:
        found = call.require_whole()
        if found.state not in (STARTING, SAVING):
            operation = current(found.active).get("operation")
            if operation is None:
                return call.require_whole() if found.active else found
            if found.active and operation in (MIGRATION, BACKUP):
                abort(found.active)
        call.give_way()
        call.wait()
