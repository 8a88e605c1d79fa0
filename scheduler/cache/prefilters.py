"""The options for the rules that Nova calls prefilters, and finding aggregate metadata that nothing reads."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields

import sqlalchemy as sa
from oslo_config import cfg

from wharfinger.apidb.hosts.aggregates import ZONE_KEY, load_aggregates
from wharfinger.scheduler.cache.aggregate_metadata import PROJECTS_PREFIX, REQUIRED, TRAIT_PREFIX
from wharfinger.scheduler.plugins import Plugin


@dataclass(frozen=True)
class Prefilters:
    """Each field is an option of [scheduler]."""

    isolate_tenant_aggregates: bool
    limit_tenants_to_placement_aggregate: bool
    placement_aggregate_required_for_tenants: bool
    enable_isolated_aggregate_filtering: bool
    query_placement_for_image_type_support: bool
    image_metadata_prefilter: bool
    query_placement_for_routed_network_aggregates: bool

    @classmethod
    def of(cls, conf: cfg.ConfigOpts) -> "Prefilters":
        return cls(*(conf.scheduler[field.name] for field in fields(cls)))

    def reads(self, key: str, value: str) -> bool:
        if key.startswith(PROJECTS_PREFIX):
            return self.isolate_tenant_aggregates or self.limit_tenants_to_placement_aggregate
        return key.startswith(TRAIT_PREFIX) and value == REQUIRED and self.enable_isolated_aggregate_filtering


def unread_keys(
    connection: sa.Connection, prefilters: Prefilters, *plugins: Mapping[str, Plugin]
) -> dict[str, tuple[str, ...]]:
    """The metadata that has no effect on scheduling, by the name of its aggregate."""
    readers = [plugin for some in plugins for plugin in some.values()]

    def unread(metadata: Mapping[str, str]) -> Iterator[str]:
        for key, value in sorted(metadata.items()):
            if not (key == ZONE_KEY or prefilters.reads(key, value) or any(one.reads(key) for one in readers)):
                yield key

    return {item.name: keys for item in load_aggregates(connection) if (keys := tuple(unread(item.metadata)))}
