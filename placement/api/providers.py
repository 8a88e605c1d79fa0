"""Resource providers, and the trees that they form."""

from uuid import uuid4

import numpy as np
import sqlalchemy as sa

from wharfinger.common.http.errors import HttpError
from wharfinger.placement.allocations import any_claimed
from wharfinger.placement.api.call import NO_CONTENT, Call, Reply
from wharfinger.placement.api.errors import Code, bad_request, conflict, not_found
from wharfinger.placement.api.parameters import read_group, require_known
from wharfinger.placement.api.validation import as_id
from wharfinger.placement.api.versions import Since
from wharfinger.placement.model import Provider
from wharfinger.placement.providers import LockedProviders, NameTaken
from wharfinger.placement.query import matching

LINKS = {
    "inventories": Since.FIRST,
    "usages": Since.FIRST,
    "aggregates": Since.AGGREGATES,
    "traits": Since.TRAITS,
    "allocations": Since.ALLOCATIONS_LINK,
}


def search(call: Call) -> Reply:
    group, name, uuid = read_group(call), call.parameter("name"), call.parameter("uuid")
    require_known(call.backend.database, [group])
    with call.backend.index() as index:
        found = [index.providers[row] for row in np.flatnonzero(matching(index, group)).tolist()]
    if name:
        found = [provider for provider in found if provider.name == name]
    if provider_id := uuid and as_id(uuid):
        found = [provider for provider in found if provider.id == provider_id]
    found.sort(key=lambda provider: provider.number)
    modified = max((provider.updated_at for provider in found), default=None)
    return Reply({"resource_providers": [_view(call, provider) for provider in found]}, modified=modified)


def show(call: Call, uuid: str) -> Reply:
    return _reply(call, call.provider(uuid))


def create(call: Call) -> Reply:
    name, provider_id = call.body["name"], as_id(call.body.get("uuid") or str(uuid4()))
    parent_id = _parent_id(call)
    unable = f'Unable to create resource provider "{name}", {provider_id}'
    if parent_id == provider_id:
        raise bad_request(f"{unable}: parent provider UUID cannot be same as UUID.")

    def work(connection: sa.Connection) -> Provider:
        providers = LockedProviders(connection)
        providers.lock(filter(None, (provider_id, parent_id)))
        root_id = _parent(providers, parent_id, unable).root_id if parent_id else provider_id
        if existing := providers.get(provider_id):
            raise _duplicate(f"uuid: {provider_id}" + (f", name: {name}" if existing.name == name else ""))
        return providers.create(Provider(id=provider_id, name=name, parent_id=parent_id, root_id=root_id))

    try:
        provider = call.backend.database.write(work)
    except NameTaken:
        raise _duplicate(f"name: {name}") from None
    reply = _reply(call, provider) if call.version >= Since.CREATE_SHOWS_PROVIDER else Reply(status=201)
    return reply._replace(location=f"/resource_providers/{provider_id}")


def update(call: Call, uuid: str) -> Reply:
    def change(providers: LockedProviders, provider: Provider) -> None:
        if "parent_provider_uuid" in call.body and _parent_id(call) != provider.parent_id:
            _move(providers, provider, _parent_id(call), call.version)
        providers.rename(provider.id, call.body["name"])

    try:
        return _reply(call, call.change_provider(uuid, change))
    except NameTaken:
        raise _duplicate(f"name: {call.body['name']}") from None


def delete(call: Call, uuid: str) -> Reply:
    def work(connection: sa.Connection) -> None:
        providers = LockedProviders(connection)
        if not (provider := providers.get(as_id(uuid))):
            raise not_found(f"No resource provider with uuid {uuid} found for delete.")
        if providers.children([provider.id]):
            message = f"Unable to delete parent resource provider {uuid}: It has child resource providers."
            raise conflict(message, Code.PROVIDER_IS_PARENT)
        unable = f"Unable to delete resource provider {uuid}"
        if provider.used:
            raise conflict(f"{unable}: Resource provider has allocations.", Code.PROVIDER_IN_USE)
        if provider.published:
            advice = "It goes when its host is removed; to keep servers off it, disable the host's compute service."
            raise conflict(f"{unable}: It is the compute node {provider.name}. {advice}", Code.PROVIDER_IN_USE)
        providers.delete(provider.id)

    call.backend.database.write(work)
    return NO_CONTENT


def _move(providers: LockedProviders, provider: Provider, parent_id: str | None, version: int) -> None:
    unable = f"Unable to save resource provider {provider.id}"
    if provider.published:
        raise conflict(
            f"{unable}: The compute node {provider.name} must stay the root of its tree.", Code.PROVIDER_IN_USE
        )
    root_id = _parent(providers, parent_id, unable).root_id if parent_id else provider.id
    if provider.parent_id and version < Since.REPARENTING:
        move = "re-parenting" if parent_id else "un-parenting"
        raise bad_request(f"{unable}: {move} a provider is not currently allowed. Use microversion 1.37 or later.")
    members = providers.subtree(provider.id)
    if any(member.id == parent_id for member in members):
        raise bad_request(f"{unable}: creating loop in the provider tree is not allowed.")
    if root_id != provider.root_id and any_claimed(providers.connection, (member.id for member in members)):
        advice = "It must stay in the tree of its compute node until they are resized, migrated or deleted."
        raise conflict(f"{unable}: Servers hold resources of it or its children. {advice}", Code.PROVIDER_IN_USE)
    providers.change(provider.id, parent_id=parent_id)
    for member in members:
        providers.change(member.id, root_id=root_id)


def _parent_id(call: Call) -> str | None:
    given = call.body.get("parent_provider_uuid")
    return as_id(given) if given else None


def _parent(providers: LockedProviders, parent_id: str, unable: str) -> Provider:
    if parent := providers.get(parent_id):
        return parent
    raise bad_request(f"{unable}: parent provider UUID does not exist.")


def _duplicate(what: str) -> HttpError:
    return conflict(f"Conflicting resource provider {what} already exists.", Code.DUPLICATE_NAME)


def _reply(call: Call, provider: Provider) -> Reply:
    return Reply(_view(call, provider), modified=provider.updated_at)


def _view(call: Call, provider: Provider) -> dict[str, object]:
    url = f"{call.root}/resource_providers/{provider.id}"
    links = [{"rel": name, "href": f"{url}/{name}"} for name, since in LINKS.items() if since <= call.version]
    view: dict[str, object] = {"uuid": provider.id, "name": provider.name, "generation": provider.generation}
    view["links"] = [{"rel": "self", "href": url}, *links]
    if call.version >= Since.TREES:
        view["parent_provider_uuid"] = provider.parent_id
        view["root_provider_uuid"] = provider.root_id
    return view
