"""Which servers get a config drive."""

import contextlib

from tests.api.helpers import add_image
from wharfinger.apidb.servers.queries import find_server


def drive_of(cloud, user, server):
    """What the API shows, and whether a host is told to make one."""
    with contextlib.closing(cloud.api_database()) as database:
        spec = database.read(lambda connection: find_server(connection, server["id"])).guest_spec()
    return user.server(server["id"])["config_drive"], not spec.no_config_drive


def test_a_server_has_one_only_if_it_or_its_image_asks(cloud, user):
    plain, asking = user.boot(), user.boot(config_drive=True)
    assert (drive_of(cloud, user, plain), drive_of(cloud, user, asking)) == (("", False), ("True", True))
    image_id = add_image(user, img_config_drive="mandatory")
    assert drive_of(cloud, user, user.boot(imageRef=image_id)) == ("True", True)
    user.act(plain["id"], "rebuild", {"imageRef": image_id})
    user.wait_for(plain["id"], "ACTIVE")
    assert drive_of(cloud, user, plain) == ("True", True)


def test_the_operator_can_force_one_on_new_servers(start_cloud):
    cloud = start_cloud("--hosts", 1, config="[DEFAULT]\nforce_config_drive = true")
    assert drive_of(cloud, cloud.demo, cloud.demo.boot(config_drive=False)) == ("True", True)
