"""What the Placement API may do to allocations: generations, capacity, and leaving servers' claims alone."""

import enum
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from wharfinger.common.concurrency.batching import Batcher
from wharfinger.common.db.database import Database
from wharfinger.common.http.errors import HttpError
from wharfinger.placement.allocations import Account, Consumer, Ledger, Slot
from wharfinger.placement.api.errors import Code, bad_request, conflict, not_found
from wharfinger.placement.model import Provider, in_units
from wharfinger.placement.names import RESOURCE_CLASSES

# All that Placement knows of the rest of the API database: a server that holds nothing yet is still a server.
_SERVERS = sa.table("servers", sa.column("id"), sa.column("name"), sa.column("deleted_at"))
_SERVER_NAME = sa.select(_SERVERS.c.name).where(_SERVERS.c.id == sa.bindparam("id"), _SERVERS.c.deleted_at.is_(None))


class Expect(enum.Enum):
    ANYTHING = enum.auto()
    EXISTING = enum.auto()


@dataclass(frozen=True, kw_only=True, slots=True)
class Assignment:
    """All that a consumer is to hold."""

    consumer_id: str
    used: Mapping[Slot, int]
    # What the client takes the consumer's generation to be. None says that it is new.
    generation: int | Expect | None
    # A project and a user. None, for either of these fields, leaves it as it is.
    owner: tuple[str, str] | None = None
    type: str | None = None


Request = Sequence[Assignment]


class AllocationWriter:
    """Requests that arrive together share one transaction. Each is still taken or refused by itself, whole."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._batcher = Batcher()

    def write(self, request: Request) -> None:
        if refusal := self._batcher.submit(self._write_batch, request, keys=[one.consumer_id for one in request]):
            raise refusal

    def _write_batch(self, requests: Sequence[Request]) -> list[HttpError | None]:
        return self._database.write(lambda connection: _write_all(Ledger(connection), requests))


def _write_all(ledger: Ledger, requests: Sequence[Request]) -> list[HttpError | None]:
    accounts = open_accounts(ledger, [one for request in requests for one in request])
    refusals: list[HttpError | None] = []
    for request in requests:
        try:
            apply(ledger, request, accounts)
            refusals.append(None)
        except HttpError as refusal:
            ledger.leave([one.consumer_id for one in request])
            refusals.append(refusal)
    ledger.write()
    return refusals


def open_accounts(ledger: Ledger, assignments: Request, more_providers: Collection[str] = ()) -> dict[str, Account]:
    """Lock the consumers, and the providers that they hold or ask for."""
    ledger.lock([*more_providers, *(provider_id for one in assignments for provider_id, _ in one.used)])
    accounts = ledger.open(one.consumer_id for one in assignments)
    ledger.lock(provider_id for account in accounts.values() for provider_id, _ in account.used)
    return accounts


def apply(ledger: Ledger, request: Request, accounts: Mapping[str, Account]) -> None:
    """Make all of the request's assignments, or raise having changed nothing."""
    growth: Counter[Slot] = Counter()
    revised: set[str] = set()
    for one in request:
        account = accounts.get(one.consumer_id)
        _check_generation(one, account)
        _check_claims(ledger, one, account)
        for slot, amount in one.used.items():
            # A claim stands as it is, even if its node's inventory has changed since.
            if not (account and slot in account.claimed):
                _check_units(ledger, one, slot, amount)
        growth.update(one.used)
        growth.subtract(account.used if account else {})
        if one.generation is not Expect.EXISTING:
            revised.update(provider_id for provider_id, _ in one.used or (account.used if account else ()))
    # A provider that is overfull already may still be asked to carry less, or the same.
    for (provider_id, name), more in growth.items():
        if more > 0 and more > ledger.providers[provider_id].free(name):
            raise _unable(provider_id, name, "The requested amount would exceed the capacity.")
    for one in request:
        ledger.assign(_consumer(one, accounts.get(one.consumer_id)), one.used)
    for provider_id in revised:
        ledger.providers.revise(provider_id)


def no_consumer(consumer_id: str) -> HttpError:
    return not_found(f"No allocations for consumer '{consumer_id}'.")


def _consumer(one: Assignment, account: Account | None) -> Consumer:
    stored = account.consumer if account else Consumer(one.consumer_id, "", "", None)
    # Who owns a server is for the Compute API to say.
    if account and account.claimed:
        return stored
    return Consumer(one.consumer_id, *one.owner or (stored.project_id, stored.user_id), one.type or stored.type)


def _check_generation(one: Assignment, account: Account | None) -> None:
    actual = account.generation if account else None
    if one.generation is Expect.EXISTING and not account:
        raise no_consumer(one.consumer_id)
    if not isinstance(one.generation, Expect) and one.generation != actual:
        expected, given = ("null" if value is None else value for value in (actual, one.generation))
        message = f"consumer generation conflict - expected {expected} but got {given} for {one.consumer_id}."
        raise conflict(message, Code.CONCURRENT_UPDATE)


def _check_claims(ledger: Ledger, one: Assignment, account: Account | None) -> None:
    """A server's claims, and whatever else it holds of a node's own inventory, change only with the server."""
    held, claimed = (account.used, account.claimed) if account else ({}, {})
    for slot in sorted(held.keys() | one.used.keys()):
        provider = ledger.providers.get(slot[0])
        if provider and held.get(slot) != one.used.get(slot) and (slot in claimed or _is_own(provider, slot[1])):
            name = ledger.providers.connection.scalar(_SERVER_NAME, {"id": one.consumer_id})
            if name is None and not claimed:
                return
            kind = "compute node" if provider.published else "provider"
            raise conflict(
                f"This would change the {slot[1]} that {_holder(one.consumer_id, name, account)} holds on the {kind} "
                f"{provider.name}. That follows the server: resize, migrate or delete it through the Compute API. "
                "To change its other allocations, send those for its flavor and image as they are.",
                Code.HELD_BY_SERVER,
            )


def _is_own(provider: Provider, resource_class: str) -> bool:
    return provider.published is not None and resource_class in provider.published.inventories


def _holder(consumer_id: str, name: str | None, account: Account | None) -> str:
    if name is not None:
        return f"server {consumer_id} ({name})"
    if account and account.consumer.type == "MIGRATION":
        return f"migration {consumer_id}"
    return f"server {consumer_id}, which is deleted but whose host has yet to confirm it,"


def _check_units(ledger: Ledger, one: Assignment, slot: Slot, amount: int) -> None:
    provider_id, name = slot
    if not (provider := ledger.providers.get(provider_id)):
        raise bad_request(f"Allocation for resource provider '{provider_id}' that does not exist.")
    if not (inventory := provider.inventories.get(name)):
        if RESOURCE_CLASSES.unknown(ledger.providers.connection, [name]):
            message = f"Unable to allocate inventory for consumer {one.consumer_id}: No such resource class {name}."
            raise bad_request(message)
        raise _unable(provider_id, name, "It does not exist.")
    if not in_units(inventory, amount):
        sizes = f"{inventory.min_unit} to {inventory.max_unit}, in steps of {inventory.step_size}"
        raise _unable(provider_id, name, f"The requested amount would violate inventory constraints: {sizes}.")


def _unable(provider_id: str, name: str, why: str) -> HttpError:
    return conflict(f"Unable to allocate inventory: Inventory for '{name}' on resource provider '{provider_id}': {why}")
