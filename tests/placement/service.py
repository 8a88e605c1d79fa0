"""A Placement API in the test's own process, and a client with short words for common requests."""

import contextlib
import uuid

from harness import Client, trusted_placement
from wharfinger.common.db.database import Database
from wharfinger.common.http.server import serving
from wharfinger.common.service.daemon import listen_on
from wharfinger.placement.api import app


def new_id():
    return str(uuid.uuid4())


def holding(held, generation=None, **fields):
    """The body that gives a consumer `held`, which is resources by provider."""
    allocations = {key: {"resources": resources} for key, resources in held.items()}
    owner = {"project_id": "project", "user_id": "user", "consumer_type": "THING"}
    return {"allocations": allocations, "consumer_generation": generation, **owner, **fields}


def error_of(response):
    (error,) = response.json()["errors"]
    return error


class Placement(Client):
    def __init__(self, url, token="admin"):
        super().__init__(url, token, "placement")

    def provider(self, parent=None, **totals):
        key = new_id()
        self.post("/resource_providers", {"uuid": key, "name": key, "parent_provider_uuid": parent}, expect=200)
        self.stock(key, **totals)
        return key

    def stock(self, key, expect=200, **totals):
        inventories = {name: {"total": total} for name, total in totals.items()}
        body = {"inventories": inventories, "resource_provider_generation": self.generation(key)}
        return self.put(f"/resource_providers/{key}/inventories", body, expect=expect)

    def generation(self, key):
        return self.read(f"/resource_providers/{key}")["generation"]

    def usages(self, key):
        return self.read(f"/resource_providers/{key}/usages")["usages"]

    def allocate(self, consumer, held, generation=None, expect=204):
        return self.put(f"/allocations/{consumer}", holding(held, generation), expect=expect)

    def held_by(self, consumer):
        held = self.read(f"/allocations/{consumer}")["allocations"]
        return {key: share["resources"] for key, share in held.items()}

    def candidates(self, query):
        return self.read(f"/allocation_candidates?{query}")["allocation_requests"]

    def hosts_for(self, query):
        return {key for candidate in self.candidates(query) for key in candidate["allocations"]}


@contextlib.contextmanager
def serve(folder, url, settings=""):
    conf, listener = trusted_placement.configure(folder, url, settings), listen_on("127.0.0.1", 0)
    client = Placement(f"http://127.0.0.1:{listener.getsockname()[1]}")
    with contextlib.closing(Database(url)) as database:
        client.database = database
        with serving(app.build_app(conf, database, trusted_placement.trusting), listener, threads=8):
            yield client
