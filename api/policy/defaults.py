"""The Compute API's default policy. The rules have Nova's names, so that a policy file from Nova still works."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from oslo_config import cfg
from oslo_policy.policy import RuleDefault

from wharfinger.api.policy.deprecated import former_rule
from wharfinger.common.http.auth import Caller
from wharfinger.common.http.policy import Policy, cache_briefly

ANYONE = "@"
NOBODY = "!"
ADMIN = "rule:context_is_admin"
MANAGER = "rule:project_manager_or_admin"
MEMBER = "rule:project_member_or_admin"
READER = "rule:project_reader_or_admin"
SERVICE = "rule:service_or_admin"
USER = f"{ADMIN} or user_id:%(user_id)s"

IS_ADMIN = "context_is_admin"

_CREATE = ["os_compute_api:servers:create"]
_CONNECT = [*_CREATE, "os_compute_api:os-attach-interfaces:create"]
_BOOT_IMAGE = [*_CREATE, "os_compute_api:servers:rebuild", "os_compute_api:servers:resize", "wharfinger:explain:flavor"]
_SHOW_SERVER = [f"os_compute_api:servers:{name}" for name in ("show", "detail", "update", "rebuild")]


class Rule(NamedTuple):
    check: str
    description: str
    # For a rule that a handler or a view checks: the rules of the routes on which that happens.
    checked_after: Sequence[str] = ()


RULES = {
    IS_ADMIN: Rule("role:admin", "Who is an admin. An admin can reach the servers of every project."),
    "admin_api": Rule("is_admin:True", "An admin. Only deprecated defaults use this rule."),
    "admin_or_owner": Rule(
        "is_admin:True or project_id:%(project_id)s",
        "An admin, or any user of the owning project. Only deprecated defaults use this rule.",
    ),
    "project_manager_api": Rule(
        "role:manager and project_id:%(project_id)s", "A manager of the project that owns the resource."
    ),
    "project_member_api": Rule(
        "role:member and project_id:%(project_id)s", "A member of the project that owns the resource."
    ),
    "project_reader_api": Rule(
        "role:reader and project_id:%(project_id)s", "A reader of the project that owns the resource."
    ),
    "service_api": Rule("role:service", "Another OpenStack service."),
    "project_manager_or_admin": Rule(
        f"rule:project_manager_api or {ADMIN}", "The default for requests that manage a project's migrations."
    ),
    "project_member_or_admin": Rule(
        f"rule:project_member_api or {ADMIN}", "The default for requests that change a project's resources."
    ),
    "project_reader_or_admin": Rule(
        f"rule:project_reader_api or {ADMIN}", "The default for requests that read a project's resources."
    ),
    "service_or_admin": Rule(f"rule:service_api or {ADMIN}", "The default for requests from other OpenStack services."),
    "compute:aggregates:images": Rule(ADMIN, "Ask the hosts of an aggregate to cache images."),
    "compute:server:topology:index": Rule(READER, "Show a server's NUMA topology."),
    "compute:servers:resize:cross_cell": Rule(
        NOBODY,
        "Let a resize or cold migration go to another cell. Without it, the server stays in its cell.",
        ["os_compute_api:servers:resize", "os_compute_api:os-migrate-server:migrate"],
    ),
    "compute:servers:create:requested_destination": Rule(
        ADMIN, "Choose a new server's `host` or `hypervisor_hostname`.", _CREATE
    ),
    "network:attach_external_network": Rule(
        ADMIN, "Connect a server to an external network that is not shared.", _CONNECT
    ),
    "network:choose_fixed_ip": Rule(
        ADMIN, "Choose a server's IP address on another project's network. Nova has no such rule.", _CONNECT
    ),
    "os_compute_api:extensions": Rule(ANYONE, "List and show the API's extensions."),
    "os_compute_api:ips:index": Rule(READER, "List a server's IP addresses."),
    "os_compute_api:ips:show": Rule(READER, "Show a server's IP addresses on one network."),
    "os_compute_api:limits": Rule(ANYONE, "Show the project's limits and usage."),
    "os_compute_api:limits:other_project": Rule(
        ADMIN, "Show another project's limits and usage.", ["os_compute_api:limits"]
    ),
    "os_compute_api:os-admin-actions:inject_network_info": Rule(ADMIN, "Read a server's ports from Neutron again."),
    "os_compute_api:os-admin-actions:reset_state": Rule(ADMIN, "Set a server's state to active or error."),
    "os_compute_api:os-admin-password": Rule(MEMBER, "Change the administrator's password inside a guest."),
    "os_compute_api:os-aggregates:add_host": Rule(ADMIN, "Add a host to an aggregate."),
    "os_compute_api:os-aggregates:create": Rule(ADMIN, "Create an aggregate."),
    "os_compute_api:os-aggregates:delete": Rule(ADMIN, "Delete an aggregate."),
    "os_compute_api:os-aggregates:index": Rule(ADMIN, "List aggregates."),
    "os_compute_api:os-aggregates:remove_host": Rule(ADMIN, "Remove a host from an aggregate."),
    "os_compute_api:os-aggregates:set_metadata": Rule(ADMIN, "Change an aggregate's metadata."),
    "os_compute_api:os-aggregates:show": Rule(ADMIN, "Show an aggregate."),
    "os_compute_api:os-aggregates:update": Rule(ADMIN, "Change an aggregate's name or zone."),
    "os_compute_api:os-attach-interfaces:create": Rule(MEMBER, "Attach a port to a server."),
    "os_compute_api:os-attach-interfaces:delete": Rule(MEMBER, "Detach a port from a server."),
    "os_compute_api:os-attach-interfaces:list": Rule(READER, "List a server's ports."),
    "os_compute_api:os-attach-interfaces:show": Rule(READER, "Show one of a server's ports."),
    "os_compute_api:os-availability-zone:detail": Rule(ADMIN, "List availability zones with their hosts."),
    "os_compute_api:os-availability-zone:list": Rule(ANYONE, "List availability zones."),
    "os_compute_api:os-console-auth-tokens": Rule(ADMIN, "Show where a console token connects to."),
    "os_compute_api:os-console-output": Rule(MEMBER, "Read a server's console log."),
    "os_compute_api:os-create-backup": Rule(MEMBER, "Back up a server to an image."),
    "os_compute_api:os-deferred-delete:force": Rule(MEMBER, "Delete a server with no soft delete."),
    "os_compute_api:os-deferred-delete:restore": Rule(MEMBER, "Restore a soft-deleted server."),
    "os_compute_api:os-evacuate": Rule(ADMIN, "Rebuild a server of a failed host on another host."),
    "os_compute_api:os-extended-server-attributes": Rule(
        ADMIN, "See a server's OS-EXT-SRV-ATTR fields, such as its host and user data.", _SHOW_SERVER
    ),
    "os_compute_api:os-flavor-access": Rule(ADMIN, "List the projects that can use a private flavor."),
    "os_compute_api:os-flavor-access:add_tenant_access": Rule(ADMIN, "Let a project use a private flavor."),
    "os_compute_api:os-flavor-access:remove_tenant_access": Rule(ADMIN, "Stop a project from using a private flavor."),
    "os_compute_api:os-flavor-extra-specs:create": Rule(ADMIN, "Set extra specs of a flavor."),
    "os_compute_api:os-flavor-extra-specs:delete": Rule(ADMIN, "Delete an extra spec of a flavor."),
    "os_compute_api:os-flavor-extra-specs:index": Rule(
        READER, "List a flavor's extra specs, and see them wherever a flavor is shown."
    ),
    "os_compute_api:os-flavor-extra-specs:show": Rule(READER, "Show one extra spec of a flavor."),
    "os_compute_api:os-flavor-extra-specs:update": Rule(ADMIN, "Set one extra spec of a flavor."),
    "os_compute_api:os-flavor-manage:create": Rule(ADMIN, "Create a flavor."),
    "os_compute_api:os-flavor-manage:delete": Rule(ADMIN, "Delete a flavor."),
    "os_compute_api:os-flavor-manage:update": Rule(ADMIN, "Change a flavor's description."),
    "os_compute_api:os-hosts:list": Rule(ADMIN, "List hosts."),
    "os_compute_api:os-hosts:reboot": Rule(ADMIN, "Reboot a host. The answer is always 501."),
    "os_compute_api:os-hosts:show": Rule(ADMIN, "Show a host's resource usage."),
    "os_compute_api:os-hosts:shutdown": Rule(ADMIN, "Shut down a host. The answer is always 501."),
    "os_compute_api:os-hosts:start": Rule(ADMIN, "Start a host. The answer is always 501."),
    "os_compute_api:os-hosts:update": Rule(ADMIN, "Enable or disable a host."),
    "os_compute_api:os-hypervisors:list": Rule(ADMIN, "List hypervisors."),
    "os_compute_api:os-hypervisors:list-detail": Rule(ADMIN, "List hypervisors with their details."),
    "os_compute_api:os-hypervisors:search": Rule(ADMIN, "Find hypervisors by name."),
    "os_compute_api:os-hypervisors:servers": Rule(ADMIN, "List the servers on hypervisors."),
    "os_compute_api:os-hypervisors:show": Rule(ADMIN, "Show a hypervisor."),
    "os_compute_api:os-hypervisors:statistics": Rule(ADMIN, "Show the totals of all hypervisors."),
    "os_compute_api:os-hypervisors:uptime": Rule(ADMIN, "Show a hypervisor's uptime."),
    "os_compute_api:os-instance-actions:events": Rule(
        ADMIN,
        "See the `traceback` of an action's events. Up to microversion 2.50, see the events at all.",
        ["os_compute_api:os-instance-actions:show"],
    ),
    "os_compute_api:os-instance-actions:events:details": Rule(
        READER,
        "See why an event failed. Unlike in Nova, this text is written for the server's owner.",
        ["os_compute_api:os-instance-actions:show"],
    ),
    "os_compute_api:os-instance-actions:list": Rule(READER, "List a server's actions."),
    "os_compute_api:os-instance-actions:show": Rule(READER, "Show one of a server's actions."),
    "os_compute_api:os-instance-usage-audit-log:list": Rule(ADMIN, "Show the usage audit log."),
    "os_compute_api:os-instance-usage-audit-log:show": Rule(ADMIN, "Show the usage audit log before a given time."),
    "os_compute_api:os-keypairs:create": Rule(USER, "Create or import a keypair."),
    "os_compute_api:os-keypairs:delete": Rule(USER, "Delete a keypair."),
    "os_compute_api:os-keypairs:index": Rule(USER, "List a user's keypairs."),
    "os_compute_api:os-keypairs:show": Rule(USER, "Show a keypair."),
    "os_compute_api:os-lock-server:lock": Rule(MEMBER, "Lock a server."),
    "os_compute_api:os-lock-server:unlock": Rule(MEMBER, "Unlock a server."),
    "os_compute_api:os-lock-server:unlock:unlock_override": Rule(
        ADMIN,
        "Remove an admin's lock as the owner, or the owner's lock as an admin.",
        ["os_compute_api:os-lock-server:unlock"],
    ),
    "os_compute_api:os-migrate-server:migrate": Rule(MANAGER, "Cold-migrate a server."),
    "os_compute_api:os-migrate-server:migrate:host": Rule(
        ADMIN, "Choose the destination of a cold migration.", ["os_compute_api:os-migrate-server:migrate"]
    ),
    "os_compute_api:os-migrate-server:migrate_live": Rule(MANAGER, "Live-migrate a server."),
    "os_compute_api:os-migrate-server:migrate_live:host": Rule(
        ADMIN, "Choose the destination of a live migration.", ["os_compute_api:os-migrate-server:migrate_live"]
    ),
    "os_compute_api:os-migrations:index": Rule(MANAGER, "List a project's migrations."),
    "os_compute_api:os-migrations:index:all_projects": Rule(
        ADMIN, "List the migrations of other projects.", ["os_compute_api:os-migrations:index"]
    ),
    "os_compute_api:os-migrations:index:host": Rule(
        ADMIN, "See the hosts of migrations, and filter by host.", ["os_compute_api:os-migrations:index"]
    ),
    "os_compute_api:os-pause-server:pause": Rule(MEMBER, "Pause a server."),
    "os_compute_api:os-pause-server:unpause": Rule(MEMBER, "Unpause a server."),
    "os_compute_api:os-quota-class-sets:show": Rule(ADMIN, "Show a quota class."),
    "os_compute_api:os-quota-class-sets:update": Rule(ADMIN, "Change a quota class."),
    "os_compute_api:os-quota-sets:defaults": Rule(ANYONE, "Show the default quotas."),
    "os_compute_api:os-quota-sets:delete": Rule(ADMIN, "Reset a project's quotas to the defaults."),
    "os_compute_api:os-quota-sets:detail": Rule(READER, "Show a project's quotas and usage."),
    "os_compute_api:os-quota-sets:show": Rule(READER, "Show a project's quotas."),
    "os_compute_api:os-quota-sets:update": Rule(ADMIN, "Change a project's quotas."),
    "os_compute_api:os-remote-consoles": Rule(MEMBER, "Get the URL of a server's console."),
    "os_compute_api:os-rescue": Rule(MEMBER, "Boot a server from a rescue image."),
    "os_compute_api:os-security-groups:add": Rule(MEMBER, "Add a security group to a server."),
    "os_compute_api:os-security-groups:list": Rule(READER, "List a server's security groups."),
    "os_compute_api:os-security-groups:remove": Rule(MEMBER, "Remove a security group from a server."),
    "os_compute_api:os-server-diagnostics": Rule(ADMIN, "Show the hypervisor's measurements of a server."),
    "os_compute_api:os-server-external-events:create": Rule(SERVICE, "Report events about ports and volumes."),
    "os_compute_api:os-server-groups:create": Rule(MEMBER, "Create a server group."),
    "os_compute_api:os-server-groups:delete": Rule(MEMBER, "Delete a server group."),
    "os_compute_api:os-server-groups:index": Rule(READER, "List the project's server groups."),
    "os_compute_api:os-server-groups:index:all_projects": Rule(
        ADMIN, "List the server groups of all projects.", ["os_compute_api:os-server-groups:index"]
    ),
    "os_compute_api:os-server-groups:show": Rule(READER, "Show a server group."),
    "os_compute_api:os-server-password:clear": Rule(MEMBER, "Delete the password that a guest has stored."),
    "os_compute_api:os-server-password:show": Rule(READER, "Show the password that a guest has stored."),
    "os_compute_api:os-server-tags:delete": Rule(MEMBER, "Delete one tag of a server."),
    "os_compute_api:os-server-tags:delete_all": Rule(MEMBER, "Delete all tags of a server."),
    "os_compute_api:os-server-tags:index": Rule(READER, "List a server's tags."),
    "os_compute_api:os-server-tags:show": Rule(READER, "Check whether a server has a tag."),
    "os_compute_api:os-server-tags:update": Rule(MEMBER, "Add a tag to a server."),
    "os_compute_api:os-server-tags:update_all": Rule(MEMBER, "Replace all tags of a server."),
    "os_compute_api:os-services:delete": Rule(ADMIN, "Delete a compute service."),
    "os_compute_api:os-services:list": Rule(ADMIN, "List services."),
    "os_compute_api:os-services:update": Rule(ADMIN, "Enable, disable or force down a compute service."),
    "os_compute_api:os-shelve:shelve": Rule(MEMBER, "Shelve a server."),
    "os_compute_api:os-shelve:shelve_offload": Rule(ADMIN, "Remove a shelved server from its host."),
    "os_compute_api:os-shelve:unshelve": Rule(MEMBER, "Unshelve a server."),
    "os_compute_api:os-shelve:unshelve_to_host": Rule(
        ADMIN, "Choose the host on which a server is unshelved.", ["os_compute_api:os-shelve:unshelve"]
    ),
    "os_compute_api:os-simple-tenant-usage:list": Rule(ADMIN, "Show the usage report of all projects."),
    "os_compute_api:os-simple-tenant-usage:show": Rule(READER, "Show a project's usage report."),
    "os_compute_api:os-suspend-server:resume": Rule(MEMBER, "Resume a suspended server."),
    "os_compute_api:os-suspend-server:suspend": Rule(MEMBER, "Suspend a server."),
    "os_compute_api:os-unrescue": Rule(MEMBER, "End a server's rescue mode."),
    "os_compute_api:os-volumes-attachments:create": Rule(MEMBER, "Attach a volume to a server."),
    "os_compute_api:os-volumes-attachments:delete": Rule(MEMBER, "Detach a volume from a server."),
    "os_compute_api:os-volumes-attachments:index": Rule(READER, "List a server's volume attachments."),
    "os_compute_api:os-volumes-attachments:show": Rule(READER, "Show a volume attachment."),
    "os_compute_api:os-volumes-attachments:update": Rule(MEMBER, "Change an attachment's `delete_on_termination`."),
    "os_compute_api:server-metadata:create": Rule(MEMBER, "Add or change items of a server's metadata."),
    "os_compute_api:server-metadata:delete": Rule(MEMBER, "Delete one item of a server's metadata."),
    "os_compute_api:server-metadata:index": Rule(READER, "List a server's metadata."),
    "os_compute_api:server-metadata:show": Rule(READER, "Show one item of a server's metadata."),
    "os_compute_api:server-metadata:update": Rule(MEMBER, "Set one item of a server's metadata."),
    "os_compute_api:server-metadata:update_all": Rule(MEMBER, "Replace a server's metadata."),
    "os_compute_api:servers:allow_all_filters": Rule(
        ADMIN,
        "Use the admin-only filters, such as `host`, in a list of servers.",
        ["os_compute_api:servers:index", "os_compute_api:servers:detail"],
    ),
    "os_compute_api:servers:confirm_resize": Rule(MEMBER, "Confirm a resize or cold migration."),
    "os_compute_api:servers:create": Rule(MEMBER, "Create servers."),
    "os_compute_api:servers:create:attach_network": Rule(MEMBER, "Name networks or ports for a new server.", _CREATE),
    "os_compute_api:servers:create:attach_volume": Rule(MEMBER, "Give volumes to a new server.", _CREATE),
    "os_compute_api:servers:create:forced_host": Rule(
        ADMIN, "Force a new server's host with an `availability_zone` of the form ZONE:HOST.", _CREATE
    ),
    "os_compute_api:servers:create:zero_disk_flavor": Rule(
        ADMIN,
        "Boot from an image with a flavor whose disk size is 0. That disk counts against no capacity.",
        _BOOT_IMAGE,
    ),
    "os_compute_api:servers:create_image": Rule(MEMBER, "Snapshot a server to an image."),
    "os_compute_api:servers:create_image:allow_volume_backed": Rule(
        MEMBER, "Snapshot a server that boots from a volume.", ["os_compute_api:servers:create_image"]
    ),
    "os_compute_api:servers:delete": Rule(MEMBER, "Delete a server."),
    "os_compute_api:servers:detail": Rule(READER, "List servers with their details."),
    "os_compute_api:servers:detail:get_all_tenants": Rule(
        ADMIN, "List the servers of all projects, with their details.", ["os_compute_api:servers:detail"]
    ),
    "os_compute_api:servers:index": Rule(READER, "List servers."),
    "os_compute_api:servers:index:get_all_tenants": Rule(
        ADMIN, "List the servers of all projects.", ["os_compute_api:servers:index"]
    ),
    "os_compute_api:servers:migrations:delete": Rule(MANAGER, "Abort a live migration."),
    "os_compute_api:servers:migrations:force_complete": Rule(MANAGER, "Force a live migration to complete."),
    "os_compute_api:servers:migrations:index": Rule(MANAGER, "List a server's live migrations in progress."),
    "os_compute_api:servers:migrations:index:host": Rule(
        ADMIN, "See the hosts in a server's list of live migrations.", ["os_compute_api:servers:migrations:index"]
    ),
    "os_compute_api:servers:migrations:show": Rule(ADMIN, "Show a live migration in progress."),
    "os_compute_api:servers:reboot": Rule(MEMBER, "Reboot a server."),
    "os_compute_api:servers:rebuild": Rule(MEMBER, "Rebuild a server from an image."),
    "os_compute_api:servers:resize": Rule(MEMBER, "Change a server's flavor."),
    "os_compute_api:servers:revert_resize": Rule(MEMBER, "Revert a resize or cold migration."),
    "os_compute_api:servers:show": Rule(READER, "Show a server."),
    "os_compute_api:servers:show:flavor-extra-specs": Rule(
        READER, "See the extra specs of a server's flavor.", _SHOW_SERVER
    ),
    "os_compute_api:servers:show:host_status": Rule(ADMIN, "See a server's `host_status`.", _SHOW_SERVER),
    "os_compute_api:servers:show:host_status:unknown-only": Rule(
        ADMIN, "See a server's `host_status` if it is UNKNOWN.", _SHOW_SERVER
    ),
    "os_compute_api:servers:start": Rule(MEMBER, "Start a server."),
    "os_compute_api:servers:stop": Rule(MEMBER, "Stop a server."),
    "os_compute_api:servers:trigger_crash_dump": Rule(MEMBER, "Make a guest write a crash dump."),
    "os_compute_api:servers:update": Rule(
        MEMBER, "Change a server's name, description, host name or access addresses."
    ),
    # The proxy routes. The other service applies its own policy too.
    "os_compute_api:os-baremetal-nodes:list": Rule(ADMIN, "List ironic's nodes."),
    "os_compute_api:os-baremetal-nodes:show": Rule(ADMIN, "Show one of ironic's nodes."),
    "os_compute_api:os-floating-ip-pools": Rule(ANYONE, "List the pools of floating IPs."),
    "os_compute_api:os-floating-ips:add": Rule(MEMBER, "Associate a floating IP with a server."),
    "os_compute_api:os-floating-ips:create": Rule(MEMBER, "Allocate a floating IP."),
    "os_compute_api:os-floating-ips:delete": Rule(MEMBER, "Release a floating IP."),
    "os_compute_api:os-floating-ips:list": Rule(READER, "List the project's floating IPs."),
    "os_compute_api:os-floating-ips:remove": Rule(MEMBER, "Disassociate a floating IP from a server."),
    "os_compute_api:os-floating-ips:show": Rule(READER, "Show a floating IP."),
    "os_compute_api:os-multinic:add": Rule(MEMBER, "Add a fixed IP address to a server."),
    "os_compute_api:os-multinic:remove": Rule(MEMBER, "Remove a fixed IP address from a server."),
    "os_compute_api:os-networks:list": Rule(READER, "List networks."),
    "os_compute_api:os-networks:show": Rule(READER, "Show a network."),
    "os_compute_api:os-security-groups:create": Rule(MEMBER, "Create a security group."),
    "os_compute_api:os-security-groups:delete": Rule(MEMBER, "Delete a security group."),
    "os_compute_api:os-security-groups:get": Rule(READER, "List the project's security groups."),
    "os_compute_api:os-security-groups:rule:create": Rule(MEMBER, "Add a rule to a security group."),
    "os_compute_api:os-security-groups:rule:delete": Rule(MEMBER, "Delete a rule of a security group."),
    "os_compute_api:os-security-groups:show": Rule(READER, "Show a security group."),
    "os_compute_api:os-security-groups:update": Rule(MEMBER, "Change a security group's name and description."),
    "os_compute_api:os-tenant-networks:list": Rule(READER, "List networks, in the shorter form."),
    "os_compute_api:os-tenant-networks:show": Rule(READER, "Show a network, in the shorter form."),
    "os_compute_api:os-volumes:create": Rule(MEMBER, "Create a volume."),
    "os_compute_api:os-volumes:delete": Rule(MEMBER, "Delete a volume."),
    "os_compute_api:os-volumes:detail": Rule(READER, "List volumes with their details."),
    "os_compute_api:os-volumes:list": Rule(READER, "List volumes."),
    "os_compute_api:os-volumes:show": Rule(READER, "Show a volume."),
    "os_compute_api:os-volumes:snapshots:create": Rule(MEMBER, "Snapshot a volume."),
    "os_compute_api:os-volumes:snapshots:delete": Rule(MEMBER, "Delete a volume's snapshot."),
    "os_compute_api:os-volumes:snapshots:detail": Rule(READER, "List the snapshots of volumes with their details."),
    "os_compute_api:os-volumes:snapshots:list": Rule(READER, "List the snapshots of volumes."),
    "os_compute_api:os-volumes:snapshots:show": Rule(READER, "Show a volume's snapshot."),
    # Wharfinger's own routes.
    "wharfinger:audit": Rule(ADMIN, "Run the audit."),
    "wharfinger:capacity": Rule(ADMIN, "Show the cloud's capacity."),
    "wharfinger:cells:list": Rule(ADMIN, "List cells."),
    "wharfinger:drains:cancel": Rule(ADMIN, "Cancel a drain."),
    "wharfinger:drains:list": Rule(ADMIN, "List drains."),
    "wharfinger:drains:show": Rule(ADMIN, "Show a drain's progress."),
    "wharfinger:explain:flavor": Rule(ADMIN, "Do a dry run of the scheduler for a flavor."),
    "wharfinger:explain:server": Rule(ADMIN, "Show the scheduler's explanation for a server."),
    "wharfinger:fences:list": Rule(ADMIN, "List fences."),
    "wharfinger:fences:show": Rule(ADMIN, "Show a fence."),
    "wharfinger:guests:keep": Rule(ADMIN, "Keep a guest that the API database does not know."),
    "wharfinger:guests:remove": Rule(ADMIN, "Remove a guest that the API database does not know."),
    "wharfinger:hosts:drain": Rule(ADMIN, "Move all servers off a host."),
    "wharfinger:hosts:evacuate": Rule(ADMIN, "Evacuate all servers of a failed host."),
    "wharfinger:hosts:fence": Rule(ADMIN, "Cut the power of a host."),
    "wharfinger:hosts:list": Rule(ADMIN, "List hosts with their cell and state."),
    "wharfinger:operations:list": Rule(ADMIN, "List operations."),
    "wharfinger:operations:show": Rule(ADMIN, "Show an operation."),
    "wharfinger:recovery:pause": Rule(ADMIN, "Pause and resume automatic recovery."),
    "wharfinger:recovery:show": Rule(ADMIN, "Show what automatic recovery does, and why."),
    "wharfinger:restore": Rule(ADMIN, "Begin and end a restore of the API database."),
}

# No project owns the resources of these rules, so in them `project_id:%(project_id)s` matches nobody.
OWNERLESS = re.compile(
    r"compute:aggregates:images|os_compute_api:(extensions|limits|os-flavor-extra-specs:(create|delete|update)"
    r"|os-floating-ip-pools|os-baremetal-nodes:.*"
    r"|os-(aggregates|availability-zone|flavor-access|flavor-manage|hosts|hypervisors|instance-usage-audit-log"
    r"|quota-class-sets|server-external-events|services):.*)"
)


def default_rules() -> list[RuleDefault]:
    return [RuleDefault(name, rule.check, rule.description, former_rule(name)) for name, rule in RULES.items()]


class Decisions:
    """Applies the policy with the targets and the `is_admin` credential that Nova uses."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._policy = Policy(conf, default_rules())
        self._cached = cache_briefly(self._decide)

    def allows(self, caller: Caller, rule: str, target: Mapping[str, str]) -> bool:
        return self._cached(caller, rule, tuple(target.items()))

    def is_admin(self, caller: Caller) -> bool:
        return self.allows(caller, IS_ADMIN, {"project_id": caller.project_id or "", "user_id": caller.user_id})

    def _decide(self, caller: Caller, rule: str, target: tuple[tuple[str, str], ...]) -> bool:
        owner = {} if OWNERLESS.fullmatch(rule) else dict(target)
        return self._policy.allows(caller, rule, owner, is_admin=rule != IS_ADMIN and self.is_admin(caller))
