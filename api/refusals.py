"""The status and message with which Nova answers each refusal of a command."""

from wharfinger.api.errors import not_found
from wharfinger.apidb.drain.drains import discard_command
from wharfinger.apidb.servers import refusals
from wharfinger.common.http.errors import HttpError


def http_error(refusal: refusals.Refusal, server_id: str = "", verb: str = "") -> HttpError:
    """`verb` is the name of the action in messages."""
    match refusal:
        case refusals.NoSuchServer():
            return not_found("Instance", server_id)
        case refusals.WrongState():
            return HttpError(409, f"Cannot '{verb}' instance {server_id} while it is in {refusal}")
        case refusals.NeedsRescueImage():
            return HttpError(
                400, "Rescuing a server that boots from a volume needs a rescue image and microversion 2.87."
            )
        case refusals.SameFlavor():
            return HttpError(400, "When resizing, instances must change flavor!")
        case refusals.HostIsDown():
            status = 400 if verb == "os-migrateLive" else 409
            return HttpError(status, f"Service is unavailable at this time: the host of instance {server_id} is down.")
        case refusals.HostMayBeUp(host=host):
            advice = "Fence it and set its service to forced-down first."
            return HttpError(400, f"The cell of {host} is silent, so that host may still be running. {advice}")
        case refusals.HostIsUp(host=host):
            return HttpError(400, f"Compute service of {host} is still in use.")
        case refusals.NoSuchHost(host=host):
            return not_found("Compute host", host, 404 if verb == "evacuate" else 400)
        case refusals.HostLacksStorage(host=host, source=source):
            advice = f"Name a host that can, or give them up: {discard_command(source)}."
            return HttpError(400, f"The server's disks are on shared storage that {host} cannot reach. {advice}")
        case refusals.HostOutsideZone(host=host, zone=zone):
            return HttpError(409, f'Host "{host}" is not in the availability zone "{zone}".')
        case refusals.NoSuchZone():
            return HttpError(400, "The requested availability zone is not available")
        case refusals.NoSuchDevice():
            return HttpError(404, str(refusal))
        case refusals.TooManyDevices():
            return HttpError(403, str(refusal))
    return HttpError(400, str(refusal))
