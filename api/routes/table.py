"""Every route that is served."""

from wharfinger.api.routes import extensions
from wharfinger.api.routes.flavors import access, extra_specs, flavors
from wharfinger.api.routes.hosts import aggregates, hypervisors, os_hosts, services, zones
from wharfinger.api.routes.projects import keypairs, limits, quota_sets, server_groups, usage_audits, usage_reports
from wharfinger.api.routes.servers import (
    actions,
    consoles,
    diagnostics,
    external_events,
    instance_actions,
    interfaces,
    listing,
    metadata,
    migrations,
    passwords,
    security_groups,
    servers,
    tags,
    topology,
    volume_attachments,
)
from wharfinger.api.routes.servers.create import create

ROUTES = [
    *servers.ROUTES,
    *create.ROUTES,
    *listing.ROUTES,
    *actions.ROUTES,
    *consoles.ROUTES,
    *diagnostics.ROUTES,
    *metadata.ROUTES,
    *tags.ROUTES,
    *passwords.ROUTES,
    *topology.ROUTES,
    *volume_attachments.ROUTES,
    *interfaces.ROUTES,
    *security_groups.ROUTES,
    *external_events.ROUTES,
    *migrations.ROUTES,
    *instance_actions.ROUTES,
    *flavors.ROUTES,
    *extra_specs.ROUTES,
    *access.ROUTES,
    *keypairs.ROUTES,
    *hypervisors.ROUTES,
    *services.ROUTES,
    *os_hosts.ROUTES,
    *server_groups.ROUTES,
    *aggregates.ROUTES,
    *zones.ROUTES,
    *quota_sets.ROUTES,
    *limits.ROUTES,
    *usage_reports.ROUTES,
    *usage_audits.ROUTES,
    *extensions.ROUTES,
]
