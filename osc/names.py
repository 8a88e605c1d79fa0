"""Resolving names to IDs, in the same way as the other `openstack` commands."""

from collections.abc import Callable
from typing import Any

from openstack import exceptions
from osc_lib.exceptions import CommandError


class Names:
    def __init__(self, cloud: Any) -> None:
        self._cloud = cloud

    def server(self, name: str) -> str:
        return _find("server", name, self._cloud.compute.find_server, all_projects=True, details=False)

    def flavor(self, name: str) -> str:
        return _find("flavor", name, self._cloud.compute.find_flavor)

    def image(self, name: str) -> str:
        return _find("image", name, self._cloud.image.find_image)

    def project(self, name: str) -> str:
        return _find("project", name, self._cloud.identity.find_project)

    def user(self, name: str) -> str:
        return _find("user", name, self._cloud.identity.find_user)


def _find(kind: str, name: str, find: Callable[..., Any], **options: object) -> str:
    try:
        found = find(name, ignore_missing=True, **options)
    except exceptions.DuplicateResource:
        raise CommandError(f"More than one {kind} is named {name}. Give its ID.") from None
    if found is None:
        raise CommandError(f"No {kind} has the name or ID {name}.")
    return str(found.id)
