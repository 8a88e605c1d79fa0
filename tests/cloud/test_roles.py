"""The service user needs both of its roles, and the lack of one does no harm."""

import pytest

from tests.cloud import configs
from tests.cloud.steps import client_of
from wharfinger.clients.image import ImageClient
from wharfinger.clients.neighbour import Refused
from wharfinger.clients.network import NetworkClient
from wharfinger.clients.volume import VolumeClient
from wharfinger.common.errors import Unreachable


def login_with(cloud, role):
    name = cloud.new_user(role).project_name
    return configs.login(cloud.neighbours, name) | {"project_name": name}


def test_service_alone_is_enough_for_the_api_but_sees_nothing_of_other_projects(cloud, user, tmp_path):
    login = login_with(cloud, "service")
    volume_id, image_id, port_id = user.add_volume(), user.add_image(visibility="private"), user.add_port()
    images, network, volumes = (client_of(kind, tmp_path, login) for kind in (ImageClient, NetworkClient, VolumeClient))
    assert images.find(image_id, user.token)
    assert volumes.as_user(user.token).volume(volume_id)
    assert network.as_user(user.token).port(port_id)

    assert images.find(image_id) is None
    assert network.describe(network.port(port_id)).security_groups == ()
    with pytest.raises(Unreachable, match="not an admin"):
        volumes.volume(volume_id)


def test_admin_alone_cannot_prepare_a_live_migration(cloud, user, tmp_path):
    network = client_of(NetworkClient, tmp_path, login_with(cloud, "admin"))
    with pytest.raises(Refused, match="binding:profile"):
        network.update_port(user.add_port(), {"binding:profile": {"migrating_to": "host1"}})
