"""The flavor, image, keypair and password that a request names for a server, whether new or not."""

import secrets
import uuid

from wharfinger.api import public_keys
from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.apidb.catalog.flavors import FlavorRecord, find_flavor
from wharfinger.apidb.catalog.keypairs import find_keypair
from wharfinger.apidb.hosts.nodes import hypervisor_types
from wharfinger.apidb.records.server import Server
from wharfinger.apidb.servers import commands
from wharfinger.clients.image import MAPPING
from wharfinger.common.guest.hardware import FLAVOR, IMAGE, Kind, Requested
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import Flavor, Image, Keypair


def visible_flavor(call: Call, flavor_id: str, status: int = 404) -> FlavorRecord:
    if flavor := call.read_shared(find_flavor, flavor_id, None if call.is_admin else call.project_id):
        return flavor
    raise not_found("Flavor", flavor_id, status)


def usable_flavor(call: Call, reference: str) -> Flavor:
    flavor = visible_flavor(call, reference, 400).for_server()
    for kind, holders, message in Requested(flavor, None).problems if flavor.extra_specs else ():
        # The other problems depend on the image or on the host.
        if holders == {FLAVOR} and kind is not Kind.NO_VIRTUAL_MACHINE:
            raise HttpError(400, message)
    if not flavor.resources():
        raise HttpError(400, "The flavor's resources: extra specs leave nothing for a server to hold.")
    return flavor


def callers_keypair(call: Call, name: str | None) -> Keypair | None:
    if name is None:
        return None
    if found := call.read(find_keypair, call.caller.user_id, name):
        return Keypair(
            name=found.name,
            public_key=public_keys.normalize(found.public_key),
            type=found.type,
            fingerprint=found.fingerprint,
        )
    raise HttpError(400, "Invalid key_name provided: you have no keypair with that name.")


def check_fit(call: Call, image: Image, flavor: Flavor) -> None:
    if refusal := commands.misfit(image, flavor, (FLAVOR, IMAGE), lambda: call.read_shared(hypervisor_types)):
        raise refusal
    authorize_root_disk(call, image, flavor)


def is_volume_snapshot(image: Image) -> bool:
    """Whether it only lists the snapshots of volumes, and so has no data for a local disk."""
    return not image.size and image.properties.get(MAPPING, "").strip() not in ("", "[]")


def authorize_root_disk(call: Call, image: Image, flavor: Flavor) -> None:
    if not (image.on_volume or flavor.root_gb):
        # The disk will be as large as the image, and no claim will count it.
        call.authorize("os_compute_api:servers:create:zero_disk_flavor")


def choose_password(given: str | None) -> str:
    return given or secrets.token_urlsafe(12)


def shown_password(call: Call, password: str | None) -> dict[str, str | None]:
    return {"adminPass": password} if call.settings.show_passwords else {}


def imagined_server(call: Call, flavor: Flavor, image: Image | None = None) -> Server:
    """A server that the caller could create, with only what the scheduler needs to know. It is never stored."""
    # An image with no ID would mean a boot from a volume, which needs no disk.
    image = image or Image(id="any")
    return Server(
        id=str(uuid.uuid4()),
        project_id=call.project_id,
        user_id="",
        name="",
        hostname="",
        reservation_id="",
        flavor_id=flavor.id,
        flavor=flavor,
        image_id=image.id,
        image=image,
        created_at=call.now,
        updated_at=call.now,
    )
