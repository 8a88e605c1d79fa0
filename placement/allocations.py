"""The one write path for allocations. The conductor's claims and the Placement API's writes both go through a Ledger.

Providers are guarded by their stripes and consumers by their own rows, each written before it is read. What `take`
gives is marked as claimed, and only `give_back` removes that.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import sqlalchemy as sa

from wharfinger.common.db.database import Conflict
from wharfinger.common.db.rows import chunks, update_many
from wharfinger.placement.model import Allocations, beyond
from wharfinger.placement.providers import LockedProviders
from wharfinger.placement.tables import allocations, consumers

# A provider's ID and a resource class.
Slot = tuple[str, str]

_IDS: sa.BindParameter[list[str]] = sa.bindparam("ids", expanding=True)
_GUARD = consumers.update().where(consumers.c.id.in_(_IDS)).values(generation=consumers.c.generation + 1)
_UNGUARD = consumers.update().where(consumers.c.id.in_(_IDS)).values(generation=consumers.c.generation - 1)
_LOAD = (
    sa.select(consumers, *allocations.c["provider_id", "resource_class", "used", "claimed"])
    .join_from(consumers, allocations)
    .where(consumers.c.id.in_(_IDS))
)
_INSERT_CONSUMERS = consumers.insert()
_INSERT_ALLOCATIONS = allocations.insert()
_DELETE_CONSUMERS = consumers.delete().where(consumers.c.id.in_(_IDS))
_DELETE_ALLOCATIONS = allocations.delete().where(allocations.c.consumer_id.in_(_IDS))


class Consumer(NamedTuple):
    id: str
    project_id: str
    user_id: str
    type: str | None = "INSTANCE"


@dataclass
class Account:
    """A consumer and all that it holds."""

    consumer: Consumer
    # None until it is stored.
    generation: int | None = None
    used: dict[Slot, int] = field(default_factory=dict)
    claimed: dict[Slot, int] = field(default_factory=dict)

    def copy(self) -> "Account":
        return Account(self.consumer, self.generation, dict(self.used), dict(self.claimed))


def load_accounts(connection: sa.Connection, consumer_ids: Collection[str]) -> dict[str, Account]:
    accounts: dict[str, Account] = {}
    for ids in chunks(consumer_ids):
        for row in connection.execute(_LOAD, {"ids": ids}).all():
            consumer_id, project_id, user_id, kind, generation, provider_id, resource_class, used, claimed = row
            if consumer_id not in accounts:
                accounts[consumer_id] = Account(Consumer(consumer_id, project_id, user_id, kind), generation)
            accounts[consumer_id].used[provider_id, resource_class] = used
            if claimed:
                accounts[consumer_id].claimed[provider_id, resource_class] = claimed
    return accounts


def consumers_on(connection: sa.Connection, provider_ids: Iterable[str], resource_class: str) -> set[str]:
    holders = sa.select(allocations.c.consumer_id).where(
        allocations.c.provider_id.in_(_IDS), allocations.c.resource_class == resource_class
    )
    return {holder for ids in chunks(provider_ids) for holder in connection.scalars(holders, {"ids": ids})}


def any_claimed(connection: sa.Connection, provider_ids: Iterable[str]) -> bool:
    claimed = (
        sa.select(allocations.c.used).where(allocations.c.provider_id.in_(_IDS), allocations.c.claimed > 0).limit(1)
    )
    return any(connection.scalar(claimed, {"ids": ids}) for ids in chunks(provider_ids))


class Ledger:
    """Changes to allocations within one transaction. They cost a few statements, however many there are."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self.providers = LockedProviders(connection)
        self._forget()

    def _forget(self) -> None:
        self._stored: dict[str, Account | None] = {}
        self._accounts: dict[str, Account] = {}
        # Claims wait here until `write`, which can then load all of their consumers at once.
        self._claims: dict[str, dict[Slot, int]] = {}
        self._claimants: dict[str, Consumer] = {}
        self._dropped: set[str] = set()

    def lock(self, provider_ids: Iterable[str]) -> None:
        """Lock and load providers. Others are locked as they are needed, at two statements each."""
        self.providers.lock(provider_ids)

    def take(self, consumer: Consumer, shares: Allocations, reused: Allocations) -> bool:
        """Add to what the consumer holds, less what it can reuse. If any part does not fit, nothing changes."""
        for provider_id, share in shares.items():
            provider, held = self.providers.get(provider_id), reused.get(provider_id, {})
            if provider is None or not all(provider.fits(name, n, held.get(name, 0)) for name, n in share.items()):
                return False
        for provider_id, share in beyond(shares, reused).items():
            self.take_over(consumer, provider_id, share)
        return True

    def take_over(self, consumer: Consumer, provider_id: str, resources: Mapping[str, int]) -> None:
        """Take what another consumer gives back in the same transaction. It needs no room, so it cannot fail."""
        self._claimants[consumer.id] = consumer
        self._claim(consumer.id, provider_id, resources)

    def give_back(self, consumer_id: str, provider_id: str, resources: Mapping[str, int]) -> None:
        """Undo a `take`. It is an error, raised by `write`, to give back more than was taken."""
        self._claim(consumer_id, provider_id, {name: -amount for name, amount in resources.items()})

    def drop_unclaimed(self, consumer_ids: Iterable[str]) -> None:
        """Remove all that the consumers hold which no `take` gave them."""
        self._dropped.update(consumer_ids)

    def open(self, consumer_ids: Iterable[str]) -> dict[str, Account]:
        """Lock and load those of the consumers that exist. Each generation is as it was before this transaction."""
        asked = list(consumer_ids)
        wanted = sorted(set(asked) - self._stored.keys())
        guarded = sum(self._connection.execute(_GUARD, {"ids": ids}).rowcount for ids in chunks(wanted))
        found = load_accounts(self._connection, wanted) if guarded else {}
        if len(found) != guarded:
            raise Conflict
        self._stored.update(dict.fromkeys(wanted))
        for consumer_id, account in found.items():
            assert account.generation is not None
            account.generation -= 1
            self._stored[consumer_id] = account
            self._accounts[consumer_id] = account.copy()
        return {consumer_id: stored for consumer_id in asked if (stored := self._stored[consumer_id])}

    def leave(self, consumer_ids: Iterable[str]) -> None:
        """Restore the generations of opened consumers that this transaction has not changed, and will not."""
        for ids in chunks(consumer_id for consumer_id in consumer_ids if self._stored[consumer_id]):
            self._connection.execute(_UNGUARD, {"ids": ids})

    def assign(self, consumer: Consumer, used: Mapping[Slot, int]) -> None:
        """Set all that an opened consumer holds. The caller checks capacity, once it has made all of its changes."""
        account = self._accounts.setdefault(consumer.id, Account(consumer))
        slots = sorted(account.used.keys() | used.keys())
        self.lock(provider_id for provider_id, _ in slots)
        for slot in slots:
            self._use(slot, used.get(slot, 0) - account.used.get(slot, 0))
        account.consumer, account.used = consumer, dict(used)

    def write(self) -> None:
        self.open(self._claims.keys() | self._dropped)
        for consumer_id, amounts in self._claims.items():
            self._settle(consumer_id, amounts)
        for consumer_id in sorted(self._dropped & self._accounts.keys()):
            self.assign(self._accounts[consumer_id].consumer, self._accounts[consumer_id].claimed)
        self._store([account for key, account in self._accounts.items() if account != self._stored[key]])
        self.providers.write()
        self._forget()

    def _claim(self, consumer_id: str, provider_id: str, amounts: Mapping[str, int]) -> None:
        claims = self._claims.setdefault(consumer_id, {})
        for resource_class, amount in amounts.items():
            _add(claims, (provider_id, resource_class), amount)
            self._use((provider_id, resource_class), amount)
        self.providers.revise(provider_id)

    def _use(self, slot: Slot, amount: int) -> None:
        if amount:
            provider_id, resource_class = slot
            used = dict(self.providers[provider_id].used)
            used[resource_class] = used.get(resource_class, 0) + amount
            self.providers.change(provider_id, used={name: total for name, total in used.items() if total})

    def _settle(self, consumer_id: str, amounts: Mapping[Slot, int]) -> None:
        claimant = self._claimants.get(consumer_id)
        account = self._accounts.setdefault(consumer_id, Account(Consumer(consumer_id, "", "")))
        account.consumer = claimant or account.consumer
        for slot, amount in amounts.items():
            if account.claimed.get(slot, 0) + amount < 0:
                raise ValueError(f"{consumer_id} gave back more {slot[1]} of {slot[0]} than it had claimed.")
            _add(account.claimed, slot, amount)
            _add(account.used, slot, amount)

    def _store(self, accounts: list[Account]) -> None:
        execute = self._connection.execute
        old = {account.consumer.id: account for account in accounts if account.generation is not None}
        for ids in chunks(old):
            execute(_DELETE_ALLOCATIONS, {"ids": ids})
        for ids in chunks(key for key, account in old.items() if not account.used):
            execute(_DELETE_CONSUMERS, {"ids": ids})
        reassigned = {
            key: account.consumer._asdict()
            for key, account in old.items()
            if account.used and (stored := self._stored[key]) and stored.consumer != account.consumer
        }
        update_many(self._connection, consumers, reassigned)
        new = sorted(account.consumer for account in accounts if account.generation is None and account.used)
        if new:
            try:
                execute(_INSERT_CONSUMERS, [consumer._asdict() | {"generation": 1} for consumer in new])
            except sa.exc.IntegrityError:
                raise Conflict from None
        rows = [
            {
                "consumer_id": account.consumer.id,
                "provider_id": slot[0],
                "resource_class": slot[1],
                "used": used,
                "claimed": account.claimed.get(slot, 0),
            }
            for account in accounts
            for slot, used in account.used.items()
        ]
        if rows:
            execute(_INSERT_ALLOCATIONS, rows)


def _add(amounts: dict[Slot, int], slot: Slot, amount: int) -> None:
    if total := amounts.get(slot, 0) + amount:
        amounts[slot] = total
    else:
        amounts.pop(slot, None)
