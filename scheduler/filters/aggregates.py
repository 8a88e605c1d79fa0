"""Filters that pass hosts whose aggregate metadata allows the flavor, the image or the project."""

from oslo_config import cfg

from wharfinger.scheduler.cache.aggregate_metadata import PROJECTS_PREFIX, listed_projects
from wharfinger.scheduler.filters.specs import matches
from wharfinger.scheduler.plugins import SECTION, Filter, Host, Request


class AggregateInstanceExtraSpecsFilter(Filter):
    SCOPE = "aggregate_instance_extra_specs:"

    def reads(self, key: str) -> bool:
        return True

    def passes(self, host: Host, request: Request) -> bool:
        return all(
            any(matches(value, spec) for value in host.metadata.get(key.removeprefix(self.SCOPE), ()))
            for key, spec in request.flavor.extra_specs.items()
            if key.startswith(self.SCOPE) or ":" not in key
        )


class AggregateTypeAffinityFilter(Filter):
    def reads(self, key: str) -> bool:
        return key == "instance_type"

    def passes(self, host: Host, request: Request) -> bool:
        flavors = host.metadata.get("instance_type")
        return not flavors or request.flavor.name in flavors


class AggregateImagePropertiesIsolation(Filter):
    judges_image = True

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        namespace = conf[SECTION].aggregate_image_properties_isolation_namespace
        self._prefix = namespace + conf[SECTION].aggregate_image_properties_isolation_separator if namespace else ""

    def reads(self, key: str) -> bool:
        return key.startswith(self._prefix)

    def passes(self, host: Host, request: Request) -> bool:
        properties = request.image.properties
        return all(
            properties[key] in allowed
            for key, allowed in host.metadata.items()
            if properties.get(key) and self.reads(key)
        )


class AggregateMultiTenancyIsolation(Filter):
    def reads(self, key: str) -> bool:
        return key.startswith(PROJECTS_PREFIX)

    def passes(self, host: Host, request: Request) -> bool:
        projects = listed_projects(host.metadata)
        return not projects or request.project_id in projects
