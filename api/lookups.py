"""The flavor, image, keypair and password that a request names for a server, whether new or not."""

import secrets

from wharfinger.api import public_keys
from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.apidb.catalog.flavors import FlavorRecord, find_flavor
from wharfinger.apidb.catalog.keypairs import find_keypair
from wharfinger.common.guest.hardware import UnsupportedHardware, cpu_topology, reject_unsupported
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import Flavor, Image, Keypair

GIB = 1 << 30


def visible_flavor(call: Call, flavor_id: str, status: int = 404) -> FlavorRecord:
    if flavor := call.read_shared(find_flavor, flavor_id, None if call.is_admin else call.project_id):
        return flavor
    raise not_found("Flavor", flavor_id, status)


def usable_flavor(call: Call, reference: str) -> Flavor:
    flavor = visible_flavor(call, reference, 400).for_server()
    try:
        reject_unsupported("flavor", flavor.extra_specs)
    except UnsupportedHardware as error:
        raise HttpError(400, str(error)) from None
    if not flavor.resources():
        raise HttpError(400, "The flavor's resources: extra specs leave nothing for a server to hold.")
    return flavor


def callers_keypair(call: Call, name: str | None) -> Keypair | None:
    if name is None:
        return None
    if found := call.read(find_keypair, call.caller.user_id, name):
        return Keypair(name=found.name, public_key=public_keys.normalize(found.public_key), type=found.type)
    raise HttpError(400, "Invalid key_name provided: you have no keypair with that name.")


def check_fit(call: Call, image: Image, flavor: Flavor) -> None:
    try:
        reject_unsupported("image", image.properties)
        cpu_topology(flavor, image)
        image.resources()
    except ValueError as error:
        raise HttpError(400, str(error)) from None
    if flavor.memory_mb < image.min_ram:
        raise HttpError(400, f"Flavor's memory is too small for requested image, which needs {image.min_ram} MiB.")
    if image.on_volume:
        return
    if not flavor.root_gb:
        # The disk will be as large as the image, and no claim will count it.
        call.authorize("os_compute_api:servers:create:zero_disk_flavor")
    elif (needed := max(image.min_disk, -(-image.size // GIB))) > flavor.root_gb:
        raise HttpError(400, f"Flavor's disk is too small for requested image, which needs {needed} GiB.")


def choose_password(given: str | None) -> str:
    return given or secrets.token_urlsafe(12)


def shown_password(call: Call, password: str | None) -> dict[str, str | None]:
    return {"adminPass": password} if call.settings.show_passwords else {}
