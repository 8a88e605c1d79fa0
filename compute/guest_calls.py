"""Answering calls about a guest. They run concurrently with any order for that guest."""

from wharfinger.common.protocol.host_calls import DescribeGuest, GuestDescribed
from wharfinger.common.protocol.messages import Failure, GuestInfo, GuestInfoKind, ReadGuest
from wharfinger.compute.console_gateway import ConsoleGateway
from wharfinger.drivers.base import Driver, DriverError, GuestRef, HypervisorUnavailable

CONSOLE_BYTES = 100 * 1024


def describe(driver: Driver, call: DescribeGuest) -> GuestDescribed | Failure:
    guest = GuestRef(server_id=call.server_id, claim_id=call.claim_id, disks_id=call.disks_id, node_id=call.node_id)
    try:
        driver.describe(guest, call.spec)
    except (DriverError, HypervisorUnavailable) as error:
        return Failure(str(error))
    return GuestDescribed()


def answer(driver: Driver, gate: ConsoleGateway | None, query: ReadGuest) -> GuestInfo | Failure:
    guest = GuestRef(server_id=query.server_id, claim_id=query.claim_id, disks_id=query.disks_id, node_id=query.node_id)
    try:
        match query.subject:
            case GuestInfoKind.CONSOLE:
                has_one = type(driver).console_log is not Driver.console_log
                return GuestInfo(console=driver.console_log(guest, CONSOLE_BYTES) if has_one else None)
            case GuestInfoKind.PROGRESS:
                return GuestInfo(progress=driver.migration_progress(guest))
            case GuestInfoKind.DIAGNOSTICS:
                has_them = type(driver).diagnostics is not Driver.diagnostics
                return GuestInfo(diagnostics=driver.diagnostics(guest) if has_them else None)
            case GuestInfoKind.GATE:
                return GuestInfo(gate=gate.expect(guest, query.console_pass) if gate and query.console_pass else None)
    except DriverError as error:
        return Failure(str(error))
    except HypervisorUnavailable:
        return Failure("The host's hypervisor is unavailable.")
