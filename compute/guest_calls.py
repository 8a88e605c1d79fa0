"""Answering a question about a guest. It runs beside whatever order is being carried out for that guest."""

from wharfinger.common.protocol.messages import Failure, Read, Reading, Subject
from wharfinger.compute.console_gateway import ConsoleGate
from wharfinger.drivers.base import Driver, DriverError, GuestRef, HypervisorUnavailable

CONSOLE_BYTES = 100 * 1024


def take(driver: Driver, gate: ConsoleGate | None, query: Read) -> Reading | Failure:
    guest = GuestRef(server_id=query.server_id, claim_id=query.claim_id, disks_id=query.disks_id, node_id=query.node_id)
    try:
        match query.subject:
            case Subject.CONSOLE:
                has_one = type(driver).console_log is not Driver.console_log
                return Reading(console=driver.console_log(guest, CONSOLE_BYTES) if has_one else None)
            case Subject.PROGRESS:
                return Reading(progress=driver.migration_progress(guest))
            case Subject.DIAGNOSTICS:
                has_them = type(driver).diagnostics is not Driver.diagnostics
                return Reading(diagnostics=driver.diagnostics(guest) if has_them else None)
            case Subject.GATE:
                return Reading(gate=gate.expect(guest, query.console_pass) if gate and query.console_pass else None)
    except DriverError as error:
        return Failure(str(error))
    except HypervisorUnavailable:
        return Failure("The host's hypervisor is unavailable.")
