"""Every route that is served."""

from wharfinger.api.routes import extensions
from wharfinger.api.routes.flavors import access, extra_specs, flavors
from wharfinger.api.routes.hosts import aggregates, hypervisors, os_hosts, services, zones
from wharfinger.api.routes.projects import keypairs, limits, quota_sets, server_groups, usage_audits, usage_reports
from wharfinger.api.routes.proxies import bare_metal, fixed_ips, floating_ips, images, networks, volumes, volumes_boot
from wharfinger.api.routes.proxies import security_groups as security_group_proxy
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
    *images.ROUTES,
    *networks.ROUTES,
    *floating_ips.ROUTES,
    *fixed_ips.ROUTES,
    *security_group_proxy.ROUTES,
    *volumes.ROUTES,
    *bare_metal.ROUTES,
    *volumes_boot.ROUTES,
]
