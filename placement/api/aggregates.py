"""The aggregates that a provider belongs to."""

from wharfinger.placement.api.call import Call, Reply, part_of
from wharfinger.placement.api.inventories import check_generation
from wharfinger.placement.api.versions import Since
from wharfinger.placement.model import Provider
from wharfinger.placement.providers import LockedProviders


def show(call: Call, uuid: str) -> Reply:
    return _reply(call, call.provider(uuid))


def replace(call: Call, uuid: str) -> Reply:
    def change(providers: LockedProviders, provider: Provider) -> None:
        if call.version >= Since.AGGREGATE_GENERATIONS:
            check_generation(provider, call.body)
            providers.revise(provider.id, aggregates=_ids(call.body["aggregates"]))
        else:
            providers.change(provider.id, aggregates=_ids(call.body))

    return _reply(call, call.change_provider(uuid, change))


def _ids(given: list[str]) -> tuple[str, ...]:
    """Clients compare what they read with what they sent, so hyphens are neither added nor removed."""
    return tuple(dict.fromkeys(map(str.lower, given)))


def _reply(call: Call, provider: Provider) -> Reply:
    if call.version >= Since.AGGREGATE_GENERATIONS:
        return part_of(provider, aggregates=provider.aggregates)
    return Reply({"aggregates": provider.aggregates}, modified=provider.updated_at)
