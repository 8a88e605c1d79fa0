"""libvirt's long-running jobs. They continue if the daemon dies, and a domain has at most one at a time."""

import contextlib
import json
from typing import Any

import libvirt
import libvirt_qemu

MIGRATION = libvirt.VIR_DOMAIN_JOB_OPERATION_MIGRATION_OUT
BACKUP = libvirt.VIR_DOMAIN_JOB_OPERATION_BACKUP
# In MiB/s: the most that libvirt takes.
UNLIMITED = 2**43 - 1
# What libvirt says of a domain that has just stopped.
TOO_LATE = (libvirt.VIR_ERR_OPERATION_INVALID, libvirt.VIR_ERR_NO_DOMAIN)


def current(domain: libvirt.virDomain | None) -> dict[str, Any]:
    """The statistics of the domain's current job, or an empty dict if there is no job."""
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
    """Best effort: the job may be just starting or ending. The caller must check again and repeat the call."""
    with contextlib.suppress(libvirt.libvirtError):
        domain.abortJob()


def lift_limits(domain: libvirt.virDomain, *, disks: bool) -> None:
    """Remove a migration's bandwidth limits. libvirt cannot do that for disk copies, so QEMU is told directly."""
    domain.migrateSetMaxSpeed(UNLIMITED)
    for copy in _ask_qemu(domain, "query-block-jobs") if disks else ():
        if copy["speed"]:
            _ask_qemu(domain, "block-job-set-speed", device=copy["device"], speed=0)


def _ask_qemu(domain: libvirt.virDomain, command: str, **arguments: object) -> Any:
    answer = libvirt_qemu.qemuMonitorCommand(domain, json.dumps({"execute": command, "arguments": arguments}), 0)
    return json.loads(answer).get("return", ())
