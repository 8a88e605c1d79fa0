# Every policy rule of wharfinger-api, with its default. tools/write-references writes this from the code.
# To change a rule, copy its line without the # to policy.yaml, beside the config file.

# Who is an admin. An admin can reach the servers of every project.
#"context_is_admin": "role:admin"

# An admin. Only deprecated defaults use this rule.
#"admin_api": "is_admin:True"

# An admin, or any user of the owning project. Only deprecated defaults use this rule.
#"admin_or_owner": "is_admin:True or project_id:%(project_id)s"

# A manager of the project that owns the resource.
#"project_manager_api": "role:manager and project_id:%(project_id)s"

# A member of the project that owns the resource.
#"project_member_api": "role:member and project_id:%(project_id)s"

# A reader of the project that owns the resource.
#"project_reader_api": "role:reader and project_id:%(project_id)s"

# Another OpenStack service.
#"service_api": "role:service"

# The default for requests that manage a project's migrations.
#"project_manager_or_admin": "rule:project_manager_api or rule:context_is_admin"

# The default for requests that change a project's resources.
#"project_member_or_admin": "rule:project_member_api or rule:context_is_admin"

# The default for requests that read a project's resources.
#"project_reader_or_admin": "rule:project_reader_api or rule:context_is_admin"

# The default for requests from other OpenStack services.
#"service_or_admin": "rule:service_api or rule:context_is_admin"

# Ask the hosts of an aggregate to cache images.
#   POST /os-aggregates/{aggregate_id}/images
#"compute:aggregates:images": "rule:context_is_admin"

# Show a server's NUMA topology.
#   GET /servers/{server_id}/topology
#"compute:server:topology:index": "rule:project_reader_or_admin"

# Let a resize or cold migration go to another cell. Without it, the server stays in its cell.
#   POST /servers/{server_id}/action (resize)
#   POST /os-volumes_boot/{server_id}/action (resize)
#   POST /servers/{server_id}/action (migrate)
#"compute:servers:resize:cross_cell": "!"

# Choose a new server's `host` or `hypervisor_hostname`.
#   POST /servers
#   POST /os-volumes_boot
#"compute:servers:create:requested_destination": "rule:context_is_admin"

# Connect a server to an external network that is not shared.
#   POST /servers
#   POST /os-volumes_boot
#   POST /servers/{server_id}/os-interface
#"network:attach_external_network": "rule:context_is_admin"

# Choose a server's IP address on another project's network. Nova has no such rule.
#   POST /servers
#   POST /os-volumes_boot
#   POST /servers/{server_id}/os-interface
#"network:choose_fixed_ip": "rule:context_is_admin"

# List and show the API's extensions.
#   GET /extensions
#   GET /extensions/{alias}
#"os_compute_api:extensions": "@"

# List a server's IP addresses.
#   GET /servers/{server_id}/ips
#"os_compute_api:ips:index": "rule:project_reader_or_admin"

# Show a server's IP addresses on one network.
#   GET /servers/{server_id}/ips/{network_label}
#"os_compute_api:ips:show": "rule:project_reader_or_admin"

# Show the project's limits and usage.
#   GET /limits
#"os_compute_api:limits": "@"

# Show another project's limits and usage.
#   GET /limits
#"os_compute_api:limits:other_project": "rule:context_is_admin"

# Read a server's ports from Neutron again.
#   POST /servers/{server_id}/action (injectNetworkInfo)
#"os_compute_api:os-admin-actions:inject_network_info": "rule:context_is_admin"

# Set a server's state to active or error.
#   POST /servers/{server_id}/action (os-resetState)
#"os_compute_api:os-admin-actions:reset_state": "rule:context_is_admin"

# Change the administrator's password inside a guest.
#   POST /servers/{server_id}/action (changePassword)
#"os_compute_api:os-admin-password": "rule:project_member_or_admin"

# Add a host to an aggregate.
#   POST /os-aggregates/{aggregate_id}/action (add_host)
#"os_compute_api:os-aggregates:add_host": "rule:context_is_admin"

# Create an aggregate.
#   POST /os-aggregates
#"os_compute_api:os-aggregates:create": "rule:context_is_admin"

# Delete an aggregate.
#   DELETE /os-aggregates/{aggregate_id}
#"os_compute_api:os-aggregates:delete": "rule:context_is_admin"

# List aggregates.
#   GET /os-aggregates
#"os_compute_api:os-aggregates:index": "rule:context_is_admin"

# Remove a host from an aggregate.
#   POST /os-aggregates/{aggregate_id}/action (remove_host)
#"os_compute_api:os-aggregates:remove_host": "rule:context_is_admin"

# Change an aggregate's metadata.
#   POST /os-aggregates/{aggregate_id}/action (set_metadata)
#"os_compute_api:os-aggregates:set_metadata": "rule:context_is_admin"

# Show an aggregate.
#   GET /os-aggregates/{aggregate_id}
#"os_compute_api:os-aggregates:show": "rule:context_is_admin"

# Change an aggregate's name or zone.
#   PUT /os-aggregates/{aggregate_id}
#"os_compute_api:os-aggregates:update": "rule:context_is_admin"

# Attach a port to a server.
#   POST /servers/{server_id}/os-interface
#"os_compute_api:os-attach-interfaces:create": "rule:project_member_or_admin"

# Detach a port from a server.
#   DELETE /servers/{server_id}/os-interface/{port_id}
#"os_compute_api:os-attach-interfaces:delete": "rule:project_member_or_admin"

# List a server's ports.
#   GET /servers/{server_id}/os-interface
#"os_compute_api:os-attach-interfaces:list": "rule:project_reader_or_admin"

# Show one of a server's ports.
#   GET /servers/{server_id}/os-interface/{port_id}
#"os_compute_api:os-attach-interfaces:show": "rule:project_reader_or_admin"

# List availability zones with their hosts.
#   GET /os-availability-zone/detail
#"os_compute_api:os-availability-zone:detail": "rule:context_is_admin"

# List availability zones.
#   GET /os-availability-zone
#"os_compute_api:os-availability-zone:list": "@"

# Show where a console token connects to.
#   GET /os-console-auth-tokens/{token}
#"os_compute_api:os-console-auth-tokens": "rule:context_is_admin"

# Read a server's console log.
#   POST /servers/{server_id}/action (os-getConsoleOutput)
#"os_compute_api:os-console-output": "rule:project_member_or_admin"

# Back up a server to an image.
#   POST /servers/{server_id}/action (createBackup)
#"os_compute_api:os-create-backup": "rule:project_member_or_admin"

# Delete a server with no soft delete.
#   POST /servers/{server_id}/action (forceDelete)
#"os_compute_api:os-deferred-delete:force": "rule:project_member_or_admin"

# Restore a soft-deleted server.
#   POST /servers/{server_id}/action (restore)
#"os_compute_api:os-deferred-delete:restore": "rule:project_member_or_admin"

# Rebuild a server of a failed host on another host.
#   POST /servers/{server_id}/action (evacuate)
#"os_compute_api:os-evacuate": "rule:context_is_admin"

# See a server's OS-EXT-SRV-ATTR fields, such as its host and user data.
#   GET /servers/{server_id}
#   GET /os-volumes_boot/{server_id}
#   GET /servers/detail
#   GET /os-volumes_boot/detail
#   PUT /servers/{server_id}
#   PUT /os-volumes_boot/{server_id}
#   POST /servers/{server_id}/action (rebuild)
#   POST /os-volumes_boot/{server_id}/action (rebuild)
#"os_compute_api:os-extended-server-attributes": "rule:context_is_admin"

# List the projects that can use a private flavor.
#   GET /flavors/{flavor_id}/os-flavor-access
#"os_compute_api:os-flavor-access": "rule:context_is_admin"

# Let a project use a private flavor.
#   POST /flavors/{flavor_id}/action (addTenantAccess)
#"os_compute_api:os-flavor-access:add_tenant_access": "rule:context_is_admin"

# Stop a project from using a private flavor.
#   POST /flavors/{flavor_id}/action (removeTenantAccess)
#"os_compute_api:os-flavor-access:remove_tenant_access": "rule:context_is_admin"

# Set extra specs of a flavor.
#   POST /flavors/{flavor_id}/os-extra_specs
#"os_compute_api:os-flavor-extra-specs:create": "rule:context_is_admin"

# Delete an extra spec of a flavor.
#   DELETE /flavors/{flavor_id}/os-extra_specs/{key}
#"os_compute_api:os-flavor-extra-specs:delete": "rule:context_is_admin"

# List a flavor's extra specs, and see them wherever a flavor is shown.
#   GET /flavors/{flavor_id}/os-extra_specs
#"os_compute_api:os-flavor-extra-specs:index": "rule:project_reader_or_admin"

# Show one extra spec of a flavor.
#   GET /flavors/{flavor_id}/os-extra_specs/{key}
#"os_compute_api:os-flavor-extra-specs:show": "rule:project_reader_or_admin"

# Set one extra spec of a flavor.
#   PUT /flavors/{flavor_id}/os-extra_specs/{key}
#"os_compute_api:os-flavor-extra-specs:update": "rule:context_is_admin"

# Create a flavor.
#   POST /flavors
#"os_compute_api:os-flavor-manage:create": "rule:context_is_admin"

# Delete a flavor.
#   DELETE /flavors/{flavor_id}
#"os_compute_api:os-flavor-manage:delete": "rule:context_is_admin"

# Change a flavor's description.
#   PUT /flavors/{flavor_id}
#"os_compute_api:os-flavor-manage:update": "rule:context_is_admin"

# List hosts.
#   GET /os-hosts
#"os_compute_api:os-hosts:list": "rule:context_is_admin"

# Reboot a host. The answer is always 501.
#   GET /os-hosts/{host}/reboot
#"os_compute_api:os-hosts:reboot": "rule:context_is_admin"

# Show a host's resource usage.
#   GET /os-hosts/{host}
#"os_compute_api:os-hosts:show": "rule:context_is_admin"

# Shut down a host. The answer is always 501.
#   GET /os-hosts/{host}/shutdown
#"os_compute_api:os-hosts:shutdown": "rule:context_is_admin"

# Start a host. The answer is always 501.
#   GET /os-hosts/{host}/startup
#"os_compute_api:os-hosts:start": "rule:context_is_admin"

# Enable or disable a host.
#   PUT /os-hosts/{host}
#"os_compute_api:os-hosts:update": "rule:context_is_admin"

# List hypervisors.
#   GET /os-hypervisors
#"os_compute_api:os-hypervisors:list": "rule:context_is_admin"

# List hypervisors with their details.
#   GET /os-hypervisors/detail
#"os_compute_api:os-hypervisors:list-detail": "rule:context_is_admin"

# Find hypervisors by name.
#   GET /os-hypervisors/{node}/search
#"os_compute_api:os-hypervisors:search": "rule:context_is_admin"

# List the servers on hypervisors.
#   GET /os-hypervisors/{node}/servers
#"os_compute_api:os-hypervisors:servers": "rule:context_is_admin"

# Show a hypervisor.
#   GET /os-hypervisors/{node}
#"os_compute_api:os-hypervisors:show": "rule:context_is_admin"

# Show the totals of all hypervisors.
#   GET /os-hypervisors/statistics
#"os_compute_api:os-hypervisors:statistics": "rule:context_is_admin"

# Show a hypervisor's uptime.
#   GET /os-hypervisors/{node}/uptime
#"os_compute_api:os-hypervisors:uptime": "rule:context_is_admin"

# See the `traceback` of an action's events. Up to microversion 2.50, see the events at all.
#   GET /servers/{server_id}/os-instance-actions/{request_id}
#"os_compute_api:os-instance-actions:events": "rule:context_is_admin"

# See why an event failed. Unlike in Nova, this text is written for the server's owner.
#   GET /servers/{server_id}/os-instance-actions/{request_id}
#"os_compute_api:os-instance-actions:events:details": "rule:project_reader_or_admin"

# List a server's actions.
#   GET /servers/{server_id}/os-instance-actions
#"os_compute_api:os-instance-actions:list": "rule:project_reader_or_admin"

# Show one of a server's actions.
#   GET /servers/{server_id}/os-instance-actions/{request_id}
#"os_compute_api:os-instance-actions:show": "rule:project_reader_or_admin"

# Show the usage audit log.
#   GET /os-instance_usage_audit_log
#"os_compute_api:os-instance-usage-audit-log:list": "rule:context_is_admin"

# Show the usage audit log before a given time.
#   GET /os-instance_usage_audit_log/{before}
#"os_compute_api:os-instance-usage-audit-log:show": "rule:context_is_admin"

# Create or import a keypair.
#   POST /os-keypairs
#"os_compute_api:os-keypairs:create": "rule:context_is_admin or user_id:%(user_id)s"

# Delete a keypair.
#   DELETE /os-keypairs/{name}
#"os_compute_api:os-keypairs:delete": "rule:context_is_admin or user_id:%(user_id)s"

# List a user's keypairs.
#   GET /os-keypairs
#"os_compute_api:os-keypairs:index": "rule:context_is_admin or user_id:%(user_id)s"

# Show a keypair.
#   GET /os-keypairs/{name}
#"os_compute_api:os-keypairs:show": "rule:context_is_admin or user_id:%(user_id)s"

# Lock a server.
#   POST /servers/{server_id}/action (lock)
#"os_compute_api:os-lock-server:lock": "rule:project_member_or_admin"

# Unlock a server.
#   POST /servers/{server_id}/action (unlock)
#"os_compute_api:os-lock-server:unlock": "rule:project_member_or_admin"

# Remove an admin's lock as the owner, or the owner's lock as an admin.
#   POST /servers/{server_id}/action (unlock)
#"os_compute_api:os-lock-server:unlock:unlock_override": "rule:context_is_admin"

# Cold-migrate a server.
#   POST /servers/{server_id}/action (migrate)
#"os_compute_api:os-migrate-server:migrate": "rule:project_manager_or_admin"

# Choose the destination of a cold migration.
#   POST /servers/{server_id}/action (migrate)
#"os_compute_api:os-migrate-server:migrate:host": "rule:context_is_admin"

# Live-migrate a server.
#   POST /servers/{server_id}/action (os-migrateLive)
#"os_compute_api:os-migrate-server:migrate_live": "rule:project_manager_or_admin"

# Choose the destination of a live migration.
#   POST /servers/{server_id}/action (os-migrateLive)
#"os_compute_api:os-migrate-server:migrate_live:host": "rule:context_is_admin"

# List a project's migrations.
#   GET /os-migrations
#"os_compute_api:os-migrations:index": "rule:project_manager_or_admin"

# List the migrations of other projects.
#   GET /os-migrations
#"os_compute_api:os-migrations:index:all_projects": "rule:context_is_admin"

# See the hosts of migrations, and filter by host.
#   GET /os-migrations
#"os_compute_api:os-migrations:index:host": "rule:context_is_admin"

# Pause a server.
#   POST /servers/{server_id}/action (pause)
#"os_compute_api:os-pause-server:pause": "rule:project_member_or_admin"

# Unpause a server.
#   POST /servers/{server_id}/action (unpause)
#"os_compute_api:os-pause-server:unpause": "rule:project_member_or_admin"

# Show a quota class.
#   GET /os-quota-class-sets/{name}
#"os_compute_api:os-quota-class-sets:show": "rule:context_is_admin"

# Change a quota class.
#   PUT /os-quota-class-sets/{name}
#"os_compute_api:os-quota-class-sets:update": "rule:context_is_admin"

# Show the default quotas.
#   GET /os-quota-sets/{tenant_id}/defaults
#"os_compute_api:os-quota-sets:defaults": "@"

# Reset a project's quotas to the defaults.
#   DELETE /os-quota-sets/{tenant_id}
#"os_compute_api:os-quota-sets:delete": "rule:context_is_admin"

# Show a project's quotas and usage.
#   GET /os-quota-sets/{tenant_id}/detail
#"os_compute_api:os-quota-sets:detail": "rule:project_reader_or_admin"

# Show a project's quotas.
#   GET /os-quota-sets/{tenant_id}
#"os_compute_api:os-quota-sets:show": "rule:project_reader_or_admin"

# Change a project's quotas.
#   PUT /os-quota-sets/{tenant_id}
#"os_compute_api:os-quota-sets:update": "rule:context_is_admin"

# Get the URL of a server's console.
#   POST /servers/{server_id}/remote-consoles
#   POST /servers/{server_id}/action (os-getVNCConsole)
#   POST /servers/{server_id}/action (os-getSerialConsole)
#"os_compute_api:os-remote-consoles": "rule:project_member_or_admin"

# Boot a server from a rescue image.
#   POST /servers/{server_id}/action (rescue)
#"os_compute_api:os-rescue": "rule:project_member_or_admin"

# Add a security group to a server.
#   POST /servers/{server_id}/action (addSecurityGroup)
#"os_compute_api:os-security-groups:add": "rule:project_member_or_admin"

# List a server's security groups.
#   GET /servers/{server_id}/os-security-groups
#"os_compute_api:os-security-groups:list": "rule:project_reader_or_admin"

# Remove a security group from a server.
#   POST /servers/{server_id}/action (removeSecurityGroup)
#"os_compute_api:os-security-groups:remove": "rule:project_member_or_admin"

# Show the hypervisor's measurements of a server.
#   GET /servers/{server_id}/diagnostics
#"os_compute_api:os-server-diagnostics": "rule:context_is_admin"

# Report events about ports and volumes.
#   POST /os-server-external-events
#"os_compute_api:os-server-external-events:create": "rule:service_or_admin"

# Create a server group.
#   POST /os-server-groups
#"os_compute_api:os-server-groups:create": "rule:project_member_or_admin"

# Delete a server group.
#   DELETE /os-server-groups/{group_id}
#"os_compute_api:os-server-groups:delete": "rule:project_member_or_admin"

# List the project's server groups.
#   GET /os-server-groups
#"os_compute_api:os-server-groups:index": "rule:project_reader_or_admin"

# List the server groups of all projects.
#   GET /os-server-groups
#"os_compute_api:os-server-groups:index:all_projects": "rule:context_is_admin"

# Show a server group.
#   GET /os-server-groups/{group_id}
#"os_compute_api:os-server-groups:show": "rule:project_reader_or_admin"

# Delete the password that a guest has stored.
#   DELETE /servers/{server_id}/os-server-password
#"os_compute_api:os-server-password:clear": "rule:project_member_or_admin"

# Show the password that a guest has stored.
#   GET /servers/{server_id}/os-server-password
#"os_compute_api:os-server-password:show": "rule:project_reader_or_admin"

# Delete one tag of a server.
#   DELETE /servers/{server_id}/tags/{tag}
#"os_compute_api:os-server-tags:delete": "rule:project_member_or_admin"

# Delete all tags of a server.
#   DELETE /servers/{server_id}/tags
#"os_compute_api:os-server-tags:delete_all": "rule:project_member_or_admin"

# List a server's tags.
#   GET /servers/{server_id}/tags
#"os_compute_api:os-server-tags:index": "rule:project_reader_or_admin"

# Check whether a server has a tag.
#   GET /servers/{server_id}/tags/{tag}
#"os_compute_api:os-server-tags:show": "rule:project_reader_or_admin"

# Add a tag to a server.
#   PUT /servers/{server_id}/tags/{tag}
#"os_compute_api:os-server-tags:update": "rule:project_member_or_admin"

# Replace all tags of a server.
#   PUT /servers/{server_id}/tags
#"os_compute_api:os-server-tags:update_all": "rule:project_member_or_admin"

# Delete a compute service.
#   DELETE /os-services/{service_id}
#"os_compute_api:os-services:delete": "rule:context_is_admin"

# List services.
#   GET /os-services
#"os_compute_api:os-services:list": "rule:context_is_admin"

# Enable, disable or force down a compute service.
#   PUT /os-services/{service_id}
#   PUT /os-services/enable
#   PUT /os-services/disable
#   PUT /os-services/disable-log-reason
#   PUT /os-services/force-down
#"os_compute_api:os-services:update": "rule:context_is_admin"

# Shelve a server.
#   POST /servers/{server_id}/action (shelve)
#"os_compute_api:os-shelve:shelve": "rule:project_member_or_admin"

# Remove a shelved server from its host.
#   POST /servers/{server_id}/action (shelveOffload)
#"os_compute_api:os-shelve:shelve_offload": "rule:context_is_admin"

# Unshelve a server.
#   POST /servers/{server_id}/action (unshelve)
#"os_compute_api:os-shelve:unshelve": "rule:project_member_or_admin"

# Choose the host on which a server is unshelved.
#   POST /servers/{server_id}/action (unshelve)
#"os_compute_api:os-shelve:unshelve_to_host": "rule:context_is_admin"

# Show the usage report of all projects.
#   GET /os-simple-tenant-usage
#"os_compute_api:os-simple-tenant-usage:list": "rule:context_is_admin"

# Show a project's usage report.
#   GET /os-simple-tenant-usage/{tenant_id}
#"os_compute_api:os-simple-tenant-usage:show": "rule:project_reader_or_admin"

# Resume a suspended server.
#   POST /servers/{server_id}/action (resume)
#"os_compute_api:os-suspend-server:resume": "rule:project_member_or_admin"

# Suspend a server.
#   POST /servers/{server_id}/action (suspend)
#"os_compute_api:os-suspend-server:suspend": "rule:project_member_or_admin"

# End a server's rescue mode.
#   POST /servers/{server_id}/action (unrescue)
#"os_compute_api:os-unrescue": "rule:project_member_or_admin"

# Attach a volume to a server.
#   POST /servers/{server_id}/os-volume_attachments
#"os_compute_api:os-volumes-attachments:create": "rule:project_member_or_admin"

# Detach a volume from a server.
#   DELETE /servers/{server_id}/os-volume_attachments/{volume_id}
#"os_compute_api:os-volumes-attachments:delete": "rule:project_member_or_admin"

# List a server's volume attachments.
#   GET /servers/{server_id}/os-volume_attachments
#"os_compute_api:os-volumes-attachments:index": "rule:project_reader_or_admin"

# Show a volume attachment.
#   GET /servers/{server_id}/os-volume_attachments/{volume_id}
#"os_compute_api:os-volumes-attachments:show": "rule:project_reader_or_admin"

# Change an attachment's `delete_on_termination`.
#   PUT /servers/{server_id}/os-volume_attachments/{volume_id}
#"os_compute_api:os-volumes-attachments:update": "rule:project_member_or_admin"

# Add or change items of a server's metadata.
#   POST /servers/{server_id}/metadata
#"os_compute_api:server-metadata:create": "rule:project_member_or_admin"

# Delete one item of a server's metadata.
#   DELETE /servers/{server_id}/metadata/{key}
#"os_compute_api:server-metadata:delete": "rule:project_member_or_admin"

# List a server's metadata.
#   GET /servers/{server_id}/metadata
#"os_compute_api:server-metadata:index": "rule:project_reader_or_admin"

# Show one item of a server's metadata.
#   GET /servers/{server_id}/metadata/{key}
#"os_compute_api:server-metadata:show": "rule:project_reader_or_admin"

# Set one item of a server's metadata.
#   PUT /servers/{server_id}/metadata/{key}
#"os_compute_api:server-metadata:update": "rule:project_member_or_admin"

# Replace a server's metadata.
#   PUT /servers/{server_id}/metadata
#"os_compute_api:server-metadata:update_all": "rule:project_member_or_admin"

# Use the admin-only filters, such as `host`, in a list of servers.
#   GET /servers
#   GET /os-volumes_boot
#   GET /servers/detail
#   GET /os-volumes_boot/detail
#"os_compute_api:servers:allow_all_filters": "rule:context_is_admin"

# Confirm a resize or cold migration.
#   POST /servers/{server_id}/action (confirmResize)
#   POST /os-volumes_boot/{server_id}/action (confirmResize)
#"os_compute_api:servers:confirm_resize": "rule:project_member_or_admin"

# Create servers.
#   POST /servers
#   POST /os-volumes_boot
#"os_compute_api:servers:create": "rule:project_member_or_admin"

# Name networks or ports for a new server.
#   POST /servers
#   POST /os-volumes_boot
#"os_compute_api:servers:create:attach_network": "rule:project_member_or_admin"

# Give volumes to a new server.
#   POST /servers
#   POST /os-volumes_boot
#"os_compute_api:servers:create:attach_volume": "rule:project_member_or_admin"

# Force a new server's host with an `availability_zone` of the form ZONE:HOST.
#   POST /servers
#   POST /os-volumes_boot
#"os_compute_api:servers:create:forced_host": "rule:context_is_admin"

# Boot from an image with a flavor whose disk size is 0. That disk counts against no capacity.
#   POST /servers
#   POST /os-volumes_boot
#   POST /servers/{server_id}/action (rebuild)
#   POST /os-volumes_boot/{server_id}/action (rebuild)
#   POST /servers/{server_id}/action (resize)
#   POST /os-volumes_boot/{server_id}/action (resize)
#   POST /wharfinger/explanations
#"os_compute_api:servers:create:zero_disk_flavor": "rule:context_is_admin"

# Snapshot a server to an image.
#   POST /servers/{server_id}/action (createImage)
#   POST /os-volumes_boot/{server_id}/action (createImage)
#"os_compute_api:servers:create_image": "rule:project_member_or_admin"

# Snapshot a server that boots from a volume.
#   POST /servers/{server_id}/action (createImage)
#   POST /os-volumes_boot/{server_id}/action (createImage)
#"os_compute_api:servers:create_image:allow_volume_backed": "rule:project_member_or_admin"

# Delete a server.
#   DELETE /servers/{server_id}
#   DELETE /os-volumes_boot/{server_id}
#"os_compute_api:servers:delete": "rule:project_member_or_admin"

# List servers with their details.
#   GET /servers/detail
#   GET /os-volumes_boot/detail
#"os_compute_api:servers:detail": "rule:project_reader_or_admin"

# List the servers of all projects, with their details.
#   GET /servers/detail
#   GET /os-volumes_boot/detail
#"os_compute_api:servers:detail:get_all_tenants": "rule:context_is_admin"

# List servers.
#   GET /servers
#   GET /os-volumes_boot
#"os_compute_api:servers:index": "rule:project_reader_or_admin"

# List the servers of all projects.
#   GET /servers
#   GET /os-volumes_boot
#"os_compute_api:servers:index:get_all_tenants": "rule:context_is_admin"

# Abort a live migration.
#   DELETE /servers/{server_id}/migrations/{migration_id}
#"os_compute_api:servers:migrations:delete": "rule:project_manager_or_admin"

# Force a live migration to complete.
#   POST /servers/{server_id}/migrations/{migration_id}/action (force_complete)
#"os_compute_api:servers:migrations:force_complete": "rule:project_manager_or_admin"

# List a server's live migrations in progress.
#   GET /servers/{server_id}/migrations
#"os_compute_api:servers:migrations:index": "rule:project_manager_or_admin"

# See the hosts in a server's list of live migrations.
#   GET /servers/{server_id}/migrations
#"os_compute_api:servers:migrations:index:host": "rule:context_is_admin"

# Show a live migration in progress.
#   GET /servers/{server_id}/migrations/{migration_id}
#"os_compute_api:servers:migrations:show": "rule:context_is_admin"

# Reboot a server.
#   POST /servers/{server_id}/action (reboot)
#   POST /os-volumes_boot/{server_id}/action (reboot)
#"os_compute_api:servers:reboot": "rule:project_member_or_admin"

# Rebuild a server from an image.
#   POST /servers/{server_id}/action (rebuild)
#   POST /os-volumes_boot/{server_id}/action (rebuild)
#"os_compute_api:servers:rebuild": "rule:project_member_or_admin"

# Change a server's flavor.
#   POST /servers/{server_id}/action (resize)
#   POST /os-volumes_boot/{server_id}/action (resize)
#"os_compute_api:servers:resize": "rule:project_member_or_admin"

# Revert a resize or cold migration.
#   POST /servers/{server_id}/action (revertResize)
#   POST /os-volumes_boot/{server_id}/action (revertResize)
#"os_compute_api:servers:revert_resize": "rule:project_member_or_admin"

# Show a server.
#   GET /servers/{server_id}
#   GET /os-volumes_boot/{server_id}
#"os_compute_api:servers:show": "rule:project_reader_or_admin"

# See the extra specs of a server's flavor.
#   GET /servers/{server_id}
#   GET /os-volumes_boot/{server_id}
#   GET /servers/detail
#   GET /os-volumes_boot/detail
#   PUT /servers/{server_id}
#   PUT /os-volumes_boot/{server_id}
#   POST /servers/{server_id}/action (rebuild)
#   POST /os-volumes_boot/{server_id}/action (rebuild)
#"os_compute_api:servers:show:flavor-extra-specs": "rule:project_reader_or_admin"

# See a server's `host_status`.
#   GET /servers/{server_id}
#   GET /os-volumes_boot/{server_id}
#   GET /servers/detail
#   GET /os-volumes_boot/detail
#   PUT /servers/{server_id}
#   PUT /os-volumes_boot/{server_id}
#   POST /servers/{server_id}/action (rebuild)
#   POST /os-volumes_boot/{server_id}/action (rebuild)
#"os_compute_api:servers:show:host_status": "rule:context_is_admin"

# See a server's `host_status` if it is UNKNOWN.
#   GET /servers/{server_id}
#   GET /os-volumes_boot/{server_id}
#   GET /servers/detail
#   GET /os-volumes_boot/detail
#   PUT /servers/{server_id}
#   PUT /os-volumes_boot/{server_id}
#   POST /servers/{server_id}/action (rebuild)
#   POST /os-volumes_boot/{server_id}/action (rebuild)
#"os_compute_api:servers:show:host_status:unknown-only": "rule:context_is_admin"

# Start a server.
#   POST /servers/{server_id}/action (os-start)
#   POST /os-volumes_boot/{server_id}/action (os-start)
#"os_compute_api:servers:start": "rule:project_member_or_admin"

# Stop a server.
#   POST /servers/{server_id}/action (os-stop)
#   POST /os-volumes_boot/{server_id}/action (os-stop)
#"os_compute_api:servers:stop": "rule:project_member_or_admin"

# Make a guest write a crash dump.
#   POST /servers/{server_id}/action (trigger_crash_dump)
#   POST /os-volumes_boot/{server_id}/action (trigger_crash_dump)
#"os_compute_api:servers:trigger_crash_dump": "rule:project_member_or_admin"

# Change a server's name, description, host name or access addresses.
#   PUT /servers/{server_id}
#   PUT /os-volumes_boot/{server_id}
#"os_compute_api:servers:update": "rule:project_member_or_admin"

# List ironic's nodes.
#   GET /os-baremetal-nodes
#"os_compute_api:os-baremetal-nodes:list": "rule:context_is_admin"

# Show one of ironic's nodes.
#   GET /os-baremetal-nodes/{node_id}
#"os_compute_api:os-baremetal-nodes:show": "rule:context_is_admin"

# List the pools of floating IPs.
#   GET /os-floating-ip-pools
#"os_compute_api:os-floating-ip-pools": "@"

# Associate a floating IP with a server.
#   POST /servers/{server_id}/action (addFloatingIp)
#"os_compute_api:os-floating-ips:add": "rule:project_member_or_admin"

# Allocate a floating IP.
#   POST /os-floating-ips
#"os_compute_api:os-floating-ips:create": "rule:project_member_or_admin"

# Release a floating IP.
#   DELETE /os-floating-ips/{floating_ip_id}
#"os_compute_api:os-floating-ips:delete": "rule:project_member_or_admin"

# List the project's floating IPs.
#   GET /os-floating-ips
#"os_compute_api:os-floating-ips:list": "rule:project_reader_or_admin"

# Disassociate a floating IP from a server.
#   POST /servers/{server_id}/action (removeFloatingIp)
#"os_compute_api:os-floating-ips:remove": "rule:project_member_or_admin"

# Show a floating IP.
#   GET /os-floating-ips/{floating_ip_id}
#"os_compute_api:os-floating-ips:show": "rule:project_reader_or_admin"

# Add a fixed IP address to a server.
#   POST /servers/{server_id}/action (addFixedIp)
#"os_compute_api:os-multinic:add": "rule:project_member_or_admin"

# Remove a fixed IP address from a server.
#   POST /servers/{server_id}/action (removeFixedIp)
#"os_compute_api:os-multinic:remove": "rule:project_member_or_admin"

# List networks.
#   GET /os-networks
#"os_compute_api:os-networks:list": "rule:project_reader_or_admin"

# Show a network.
#   GET /os-networks/{network_id}
#"os_compute_api:os-networks:show": "rule:project_reader_or_admin"

# Create a security group.
#   POST /os-security-groups
#"os_compute_api:os-security-groups:create": "rule:project_member_or_admin"

# Delete a security group.
#   DELETE /os-security-groups/{security_group_id}
#"os_compute_api:os-security-groups:delete": "rule:project_member_or_admin"

# List the project's security groups.
#   GET /os-security-groups
#"os_compute_api:os-security-groups:get": "rule:project_reader_or_admin"

# Add a rule to a security group.
#   POST /os-security-group-rules
#"os_compute_api:os-security-groups:rule:create": "rule:project_member_or_admin"

# Delete a rule of a security group.
#   DELETE /os-security-group-rules/{rule_id}
#"os_compute_api:os-security-groups:rule:delete": "rule:project_member_or_admin"

# Show a security group.
#   GET /os-security-groups/{security_group_id}
#"os_compute_api:os-security-groups:show": "rule:project_reader_or_admin"

# Change a security group's name and description.
#   PUT /os-security-groups/{security_group_id}
#"os_compute_api:os-security-groups:update": "rule:project_member_or_admin"

# List networks, in the shorter form.
#   GET /os-tenant-networks
#"os_compute_api:os-tenant-networks:list": "rule:project_reader_or_admin"

# Show a network, in the shorter form.
#   GET /os-tenant-networks/{network_id}
#"os_compute_api:os-tenant-networks:show": "rule:project_reader_or_admin"

# Create a volume.
#   POST /os-volumes
#"os_compute_api:os-volumes:create": "rule:project_member_or_admin"

# Delete a volume.
#   DELETE /os-volumes/{volume_id}
#"os_compute_api:os-volumes:delete": "rule:project_member_or_admin"

# List volumes with their details.
#   GET /os-volumes/detail
#"os_compute_api:os-volumes:detail": "rule:project_reader_or_admin"

# List volumes.
#   GET /os-volumes
#"os_compute_api:os-volumes:list": "rule:project_reader_or_admin"

# Show a volume.
#   GET /os-volumes/{volume_id}
#"os_compute_api:os-volumes:show": "rule:project_reader_or_admin"

# Snapshot a volume.
#   POST /os-snapshots
#"os_compute_api:os-volumes:snapshots:create": "rule:project_member_or_admin"

# Delete a volume's snapshot.
#   DELETE /os-snapshots/{snapshot_id}
#"os_compute_api:os-volumes:snapshots:delete": "rule:project_member_or_admin"

# List the snapshots of volumes with their details.
#   GET /os-snapshots/detail
#"os_compute_api:os-volumes:snapshots:detail": "rule:project_reader_or_admin"

# List the snapshots of volumes.
#   GET /os-snapshots
#"os_compute_api:os-volumes:snapshots:list": "rule:project_reader_or_admin"

# Show a volume's snapshot.
#   GET /os-snapshots/{snapshot_id}
#"os_compute_api:os-volumes:snapshots:show": "rule:project_reader_or_admin"

# Run the audit.
#   GET /wharfinger/audit
#   GET /wharfinger/audit/neighbours
#"wharfinger:audit": "rule:context_is_admin"

# Show the cloud's capacity.
#   GET /wharfinger/capacity
#"wharfinger:capacity": "rule:context_is_admin"

# List cells.
#   GET /wharfinger/cells
#"wharfinger:cells:list": "rule:context_is_admin"

# Cancel a drain.
#   POST /wharfinger/drains/{drain}/cancel
#"wharfinger:drains:cancel": "rule:context_is_admin"

# List drains.
#   GET /wharfinger/drains
#"wharfinger:drains:list": "rule:context_is_admin"

# Show a drain's progress.
#   GET /wharfinger/drains/{drain}
#"wharfinger:drains:show": "rule:context_is_admin"

# Do a dry run of the scheduler for a flavor.
#   POST /wharfinger/explanations
#"wharfinger:explain:flavor": "rule:context_is_admin"

# Show the scheduler's explanation for a server.
#   GET /wharfinger/explanations/{server_id}
#"wharfinger:explain:server": "rule:context_is_admin"

# List fences.
#   GET /wharfinger/fences
#"wharfinger:fences:list": "rule:context_is_admin"

# Show a fence.
#   GET /wharfinger/fences/{fence}
#"wharfinger:fences:show": "rule:context_is_admin"

# Keep a guest that the API database does not know.
#   POST /wharfinger/guests/keep
#"wharfinger:guests:keep": "rule:context_is_admin"

# Remove a guest that the API database does not know.
#   POST /wharfinger/guests/remove
#"wharfinger:guests:remove": "rule:context_is_admin"

# Move all servers off a host.
#   POST /wharfinger/drains
#"wharfinger:hosts:drain": "rule:context_is_admin"

# Evacuate all servers of a failed host.
#   POST /wharfinger/evacuations
#"wharfinger:hosts:evacuate": "rule:context_is_admin"

# Cut the power of a host.
#   POST /wharfinger/fences
#"wharfinger:hosts:fence": "rule:context_is_admin"

# List hosts with their cell and state.
#   GET /wharfinger/hosts
#"wharfinger:hosts:list": "rule:context_is_admin"

# List operations.
#   GET /wharfinger/operations
#"wharfinger:operations:list": "rule:context_is_admin"

# Show an operation.
#   GET /wharfinger/operations/{operation}
#"wharfinger:operations:show": "rule:context_is_admin"

# Pause and resume automatic recovery.
#   POST /wharfinger/recovery/pause
#   POST /wharfinger/recovery/resume
#"wharfinger:recovery:pause": "rule:context_is_admin"

# Show what automatic recovery does, and why.
#   GET /wharfinger/recovery
#"wharfinger:recovery:show": "rule:context_is_admin"

# Begin and end a restore of the API database.
#   POST /wharfinger/restore/begin
#   POST /wharfinger/restore/end
#"wharfinger:restore": "rule:context_is_admin"
