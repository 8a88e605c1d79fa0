"""The scenarios for the Placement API: searches for candidates, and claims."""

import contextlib
import uuid

from bench.load.client import Endpoint, RequestFailed
from bench.load.phases import Recorder

HOST = {"VCPU": 64, "MEMORY_MB": 262144}
SERVER = {"VCPU": 1, "MEMORY_MB": 64, "DISK_GB": 1}


class PlacementScenarios(contextlib.ExitStack):
    """Leaving the context deletes what the scenarios created. With `keep`, providers and resource classes stay."""

    def __init__(self, recorder: Recorder, placement: Endpoint, *, keep: bool = False) -> None:
        super().__init__()
        self._recorder = recorder
        self._placement = placement
        self._keep = keep
        self._prefix = f"loadgen-{uuid.uuid4().hex[:8]}"

    def candidates(self, providers: int, repeat: int) -> None:
        """Create providers without children, and record the phases `limit_1000` and `limit_10`."""
        self._create_providers(providers, HOST | {"DISK_GB": 2000})
        for limit in (1000, 10):
            self._search(f"limit_{limit}", f"resources=VCPU:1,MEMORY_MB:64,DISK_GB:1&limit={limit}", repeat)

    def nested(self, devices: int, groups: int, repeat: int) -> None:
        """Create a host with one child provider for each device, and search for one device in each request group."""
        device = f"CUSTOM_{self._prefix.upper().replace('-', '_')}"
        self._placement.call("PUT", f"/resource_classes/{device}")
        if not self._keep:
            self.callback(self._placement.call, "DELETE", f"/resource_classes/{device}")
        (root,) = self._create_providers(1, HOST)
        self._create_providers(devices, {device: 1}, root)
        suffixed = "".join(f"&resources{number + 1}={device}:1" for number in range(groups))
        self._search("nested", f"resources=VCPU:1,MEMORY_MB:64{suffixed}&group_policy=none&limit=1000", repeat)

    def claims(self, count: int, providers: int) -> None:
        """Write allocations on large providers in rotation. A conflict is an error, and is not retried."""
        provider_ids = self._create_providers(providers, {"VCPU": 10**6, "MEMORY_MB": 10**8, "DISK_GB": 10**6})
        paths = [f"/allocations/{uuid.uuid4()}" for _ in range(count)]
        self.callback(self._recorder.map, lambda path: self._placement.send("DELETE", path), paths)
        owner = {"project_id": self._prefix, "user_id": self._prefix}

        def claim(number: int) -> None:
            allocations = {provider_ids[number % providers]: {"resources": SERVER}}
            body = {"allocations": allocations, "consumer_generation": None, "consumer_type": "INSTANCE", **owner}
            self._placement.expect(204, "PUT", paths[number], body)

        self._recorder.run_tasks("claims", claim, range(count))

    def _search(self, name: str, query: str, repeat: int) -> None:
        path = f"/allocation_candidates?{query}"
        self._recorder.repeat_get(name, self._placement, path, "allocation_requests", repeat)

    def _create_providers(self, count: int, totals: dict[str, int], parent: str | None = None) -> list[str]:
        created: list[str] = []
        inventories = {name: {"total": total} for name, total in totals.items()}

        def create(_: int) -> None:
            provider_id = str(uuid.uuid4())
            provider = {"uuid": provider_id, "name": f"{self._prefix}-{provider_id}", "parent_provider_uuid": parent}
            self._placement.call("POST", "/resource_providers", provider)
            created.append(provider_id)
            body = {"resource_provider_generation": 0, "inventories": inventories}
            self._placement.call("PUT", f"/resource_providers/{provider_id}/inventories", body)

        def delete(provider_id: str) -> None:
            self._placement.call("DELETE", f"/resource_providers/{provider_id}")

        if not self._keep:
            self.callback(self._recorder.map, delete, created)
        if errors := self._recorder.run_tasks("seed", create, range(count)).errors:
            raise RequestFailed(f"Some of the {count} providers could not be created: {errors}")
        return created
