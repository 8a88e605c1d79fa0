"""Reading providers, and the one way to change them: lock, change in memory, write."""

from collections.abc import Collection, Iterable
from typing import Any

import msgspec
import sqlalchemy as sa

from wharfinger.common.db.documents import Document
from wharfinger.common.db.rows import chunks, update_many
from wharfinger.placement import feed
from wharfinger.placement.model import Provider
from wharfinger.placement.tables import PROVIDERS, providers, stripes

_FIELDS = Provider.__struct_fields__
# Each provider comes with the stamp that a change to it will bear.
_STAMPS = {"tick": stripes.c.tick, "updated_at": stripes.c.ticked_at}
_LOAD_STAMPED: sa.Select[Any] = (
    sa.select(Document(providers, _FIELDS, **_STAMPS))
    .select_from(providers.join(stripes, providers.c.stripe == stripes.c.id))
    .where(providers.c.id.in_(sa.bindparam("ids", expanding=True)))
)
_STAMP = sa.select(*_STAMPS.values()).where(stripes.c.id == sa.bindparam("stripe"))
_CHILDREN = (
    sa.select(providers.c.id)
    .where(providers.c.parent_id.in_(sa.bindparam("ids", expanding=True)))
    .order_by(providers.c.number)
)
_NAMED = sa.select(providers.c.id).where(providers.c.name == sa.bindparam("name"))


class NameTaken(Exception):
    """Another provider has the name."""


def load_providers(connection: sa.Connection, ids: Collection[str] | None = None) -> dict[str, Provider]:
    """The given providers, or all, by ID. This locks nothing."""
    found = PROVIDERS.read(connection, PROVIDERS.select) if ids is None else PROVIDERS.having(connection, "id", ids)
    return {provider.id: provider for provider in found}


class LockedProviders:
    """Providers that this transaction holds. Two of these must not be changing one provider at the same time."""

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self._stripes: set[int] = set()
        self._providers: dict[str, Provider | None] = {}
        self._changes: dict[str, dict[str, Any]] = {}

    def lock(self, ids: Iterable[str]) -> None:
        """Lock and load. An ID that no provider has is locked too, so that none can be created with it."""
        wanted = sorted(set(ids) - self._providers.keys())
        if unlocked := set(map(feed.stripe_of, wanted)) - self._stripes:
            feed.advance(self.connection, unlocked)
            self._stripes |= unlocked
        self._providers.update(dict.fromkeys(wanted))
        for chunk in chunks(wanted):
            for provider in PROVIDERS.read(self.connection, _LOAD_STAMPED, {"ids": chunk}):
                self._providers[provider.id] = provider

    def get(self, provider_id: str) -> Provider | None:
        if provider_id not in self._providers:
            self.lock([provider_id])
        return self._providers[provider_id]

    def __getitem__(self, provider_id: str) -> Provider:
        if provider := self.get(provider_id):
            return provider
        raise KeyError(provider_id)

    def subtree(self, provider_id: str) -> list[Provider]:
        """Lock a provider and all below it, parents first. A new child locks its parent, so none is missed."""
        found: list[Provider] = []
        level = [provider_id]
        while level:
            found += (self[member] for member in level)
            level = self.children(level)
            self.lock(level)
        return found

    def children(self, parent_ids: Iterable[str]) -> list[str]:
        return [child for ids in chunks(parent_ids) for child in self.connection.scalars(_CHILDREN, {"ids": ids})]

    def change(self, provider_id: str, **values: Any) -> Provider:
        """With no values, this only puts the provider in the change feed."""
        provider = self._providers[provider_id] = msgspec.structs.replace(self[provider_id], **values)
        changes = self._changes.setdefault(provider_id, {"tick": provider.tick, "updated_at": provider.updated_at})
        changes.update(values)
        if not (values and values.keys() <= feed.USE):
            changes["altered_tick"] = provider.tick
        return provider

    def revise(self, provider_id: str, **values: Any) -> Provider:
        """Change it and raise its generation."""
        return self.change(provider_id, generation=self[provider_id].generation + 1, **values)

    def create(self, provider: Provider) -> Provider:
        """Insert a provider at once. The caller has seen that `get` finds none with its ID."""
        self._require_free(provider.name, provider.id)
        stripe = feed.stripe_of(provider.id)
        tick, now = self.connection.execute(_STAMP, {"stripe": stripe}).one()
        provider = msgspec.structs.replace(provider, stripe=stripe, tick=tick, updated_at=now)
        try:
            PROVIDERS.insert(self.connection, [provider])
        except sa.exc.IntegrityError:
            raise NameTaken(provider.name) from None
        self._providers[provider.id] = provider
        return provider

    def rename(self, provider_id: str, name: str) -> None:
        if self[provider_id].name != name:
            self._require_free(name, provider_id)
            try:
                update_many(self.connection, providers, {provider_id: {"name": name}})
            except sa.exc.IntegrityError:
                raise NameTaken(name) from None
            self.change(provider_id, name=name)

    def delete(self, provider_id: str) -> None:
        """Delete at once a provider that has no children and no allocations."""
        feed.note_removal(self.connection, [self[provider_id].stripe])
        self.connection.execute(providers.delete().where(providers.c.id == provider_id))
        self._providers[provider_id] = None
        self._changes.pop(provider_id, None)

    def write(self) -> None:
        update_many(self.connection, providers, self._changes)
        self._changes = {}

    def _require_free(self, name: str, provider_id: str) -> None:
        if self.connection.scalar(_NAMED, {"name": name}) not in (None, provider_id):
            raise NameTaken(name)
