"""libvirt's long jobs. They go on when the daemon that began them dies, and a domain has one at a time."""

import contextlib
from typing import Any

import libvirt

MIGRATION = libvirt.VIR_DOMAIN_JOB_OPERATION_MIGRATION_OUT
BACKUP = libvirt.VIR_DOMAIN_JOB_OPERATION_BACKUP
# What libvirt says of a domain that has just stopped.
TOO_LATE = (libvirt.VIR_ERR_OPERATION_INVALID, libvirt.VIR_ERR_NO_DOMAIN)


def current(domain: libvirt.virDomain | None) -> dict[str, Any]:
    """Its statistics, which are empty if there is none."""
    if domain is None:
        return {}
    try:
        stats: dict[str, Any] = domain.jobStats()
    except libvirt.libvirtError as error:
        # If QEMU exits while it is being asked, the error may be of any kind.
        if error.get_error_code() in TOO_LATE or not domain.isActive():
            return {}
        raise
    return stats if "operation" in stats else {}


def abort(domain: libvirt.virDomain) -> None:
    """Only a wish: the job may be just beginning or ending. Look again, and repeat it."""
    with contextlib.suppress(libvirt.libvirtError):
        domain.abortJob()
