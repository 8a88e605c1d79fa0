"""Runs the fixtures of Placement's gabbi suite against a server. This runs in Placement's environment.

The fixtures write to Placement's database through a few helpers. They run unchanged here, with API calls in place of
those helpers.
"""

import logging
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import httpx
from placement.tests.functional.fixtures import gabbits as fixtures

from conformance.placement.server_process import SetupError

YAML_FOLDER = Path(fixtures.__file__).parents[1] / "gabbits"
# The modules, as the fixtures name them, that `ApiHelpers` replaces.
HELPER_MODULES = ("tb", "user_obj", "project_obj", "rc_obj")


def export_common_variables() -> None:
    """Let the base fixture set the environment variables that all the files read."""
    # The fixture turns on debug logging.
    logging.disable(logging.INFO)
    fixture = fixtures.APIFixture()
    fixture.start_fixture()
    fixture.stop_fixture()


def create_data(fixture_name: str, url: str) -> None:
    """Create a fixture's data on the server, and set its environment variables."""
    headers = {"x-auth-token": "admin", "accept": "application/json"}
    client = httpx.Client(base_url=url, headers=headers, timeout=30)
    helpers: dict[str, Any] = dict.fromkeys(HELPER_MODULES, ApiHelpers(client))
    with client, mock.patch.multiple(fixtures, **helpers), mock.patch.object(fixtures.APIFixture, "start_fixture"):
        fixture = getattr(fixtures, fixture_name)()
        fixture.context = None
        try:
            fixture.start_fixture()
        except (LookupError, TypeError, ValueError) as error:
            raise SetupError(f"The fixture got a malformed response: {error!r}") from error


@dataclass
class Provider:
    """The part of a resource provider object that the fixtures use."""

    api: "ApiHelpers"
    uuid: str

    @property
    def path(self) -> str:
        return f"/resource_providers/{self.uuid}"

    def set_aggregates(self, aggregates: Sequence[str]) -> None:
        # Microversion 1.1 does not change the generation, and neither does the database helper.
        self.api.call("PUT", f"{self.path}/aggregates", list(aggregates), "1.1")


class ApiHelpers:
    """The database helpers as API calls. Each method has the name and parameters that the fixtures call it with."""

    def __init__(self, client: httpx.Client) -> None:
        self._client = client

    def call(self, method: str, path: str, body: object = None, version: str = "1.28") -> Any:
        reply = self._client.request(method, path, json=body, headers={"openstack-api-version": f"placement {version}"})
        if not reply.is_success:
            raise SetupError(f"{method} {path}: {reply.status_code} {reply.text}")
        return reply.json() if reply.content else None

    def create_provider(self, _context: None, name: str, *aggregates: str, **options: str) -> Provider:
        provider = Provider(self, options.get("uuid", str(uuid.uuid4())))
        body = {"name": name, "uuid": provider.uuid}
        if "parent" in options:
            body["parent_provider_uuid"] = options["parent"]
        self.call("POST", "/resource_providers", body)
        if aggregates:
            provider.set_aggregates(aggregates)
        return provider

    def add_inventory(self, provider: Provider, resource_class: str, total: int, **fields: float) -> None:
        if resource_class.startswith("CUSTOM_"):
            self.call("PUT", f"/resource_classes/{resource_class}")
        body = {"resource_class": resource_class, "total": total, "max_unit": total, **fields}
        self.call("POST", f"{provider.path}/inventories", body)

    def set_traits(self, provider: Provider, *traits: str) -> None:
        for trait in traits:
            if trait.startswith("CUSTOM_"):
                self.call("PUT", f"/traits/{trait}")
        generation = self.call("GET", provider.path)["generation"]
        self.call("PUT", f"{provider.path}/traits", {"traits": traits, "resource_provider_generation": generation})

    def set_allocation(
        self, _context: None, provider: Provider, consumer: SimpleNamespace, used: dict[str, int]
    ) -> None:
        body = {
            "allocations": {provider.uuid: {"resources": used}},
            "consumer_generation": None,
            "project_id": consumer.project_id,
            "user_id": consumer.user_id,
        }
        self.call("PUT", f"/allocations/{consumer.uuid}", body)

    def ResourceClass(self, context: None, name: str) -> SimpleNamespace:
        return SimpleNamespace(create=lambda: self.call("PUT", f"/resource_classes/{name}"))

    # The API creates a user, project or consumer with its first allocation, so the rest send no request.

    def User(self, _context: None, external_id: str) -> SimpleNamespace:
        return SimpleNamespace(external_id=external_id, create=lambda: None)

    Project = User

    def create_user_and_project(self, context: None, prefix: str) -> tuple[SimpleNamespace, SimpleNamespace]:
        return self.User(context, f"{prefix}-user"), self.Project(context, f"{prefix}-project")

    def ensure_consumer(self, _context: None, user: SimpleNamespace, project: SimpleNamespace) -> SimpleNamespace:
        return SimpleNamespace(uuid=str(uuid.uuid4()), user_id=user.external_id, project_id=project.external_id)
