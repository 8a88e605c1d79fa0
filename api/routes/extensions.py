"""The extensions from before microversions, which old clients still look for. The list is Nova's."""

from collections.abc import Mapping

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.routing import Document, Route

# Each extension's name and description, by its alias.
SERVED = {
    "NMN": ("Multinic", "Adding and removing a server's fixed addresses."),
    "OS-DCF": ("DiskConfig", "A server's disk configuration."),
    "OS-EXT-AZ": ("ExtendedAvailabilityZone", "A server shows its zone."),
    "OS-EXT-IMG-SIZE": ("ImageSize", "An image shows its size."),
    "OS-EXT-IPS": ("ExtendedIps", "An address shows whether it is fixed or floating."),
    "OS-EXT-IPS-MAC": ("ExtendedIpsMac", "An address shows its port's MAC address."),
    "OS-EXT-SRV-ATTR": ("ExtendedServerAttributes", "A server shows its host to admins."),
    "OS-EXT-STS": ("ExtendedStatus", "A server shows its state, task and power."),
    "OS-FLV-DISABLED": ("FlavorDisabled", "A flavor shows whether it is disabled."),
    "OS-FLV-EXT-DATA": ("FlavorExtraData", "A flavor shows its ephemeral disk."),
    "OS-SCH-HNT": ("SchedulerHints", "Hints about where a new server should go."),
    "OS-SRV-USG": ("ServerUsage", "A server shows when it was launched and deleted."),
    "os-access-ips": ("AccessIPs", "The addresses at which a server's owner reaches it."),
    "os-admin-actions": ("AdminActions", "Resetting a server's state, and refreshing its ports."),
    "os-aggregates": ("Aggregates", "Named sets of hosts."),
    "os-attach-interfaces": ("AttachInterfaces", "Attaching and detaching ports."),
    "os-availability-zone": ("AvailabilityZone", "Listing zones, and asking for one."),
    "os-baremetal-ext-status": ("BareMetalExtStatus", "A bare-metal node shows its state."),
    "os-baremetal-nodes": ("BareMetalNodes", "Listing ironic's nodes."),
    "os-block-device-mapping": ("BlockDeviceMapping", "Volumes for a new server."),
    "os-block-device-mapping-v2-boot": ("BlockDeviceMappingV2Boot", "Booting from a volume."),
    "os-config-drive": ("ConfigDrive", "A disk that tells a guest about itself."),
    "os-console-auth-tokens": ("ConsoleAuthTokens", "Where a console's token leads."),
    "os-console-output": ("ConsoleOutput", "A guest's console log."),
    "os-consoles": ("Consoles", "VNC and serial consoles."),
    "os-create-backup": ("CreateBackup", "Snapshots, of which only the newest are kept."),
    "os-create-server-ext": ("Createserverext", "Networks and security groups for a new server."),
    "os-deferred-delete": ("DeferredDelete", "Restoring a deleted server, or deleting it at once."),
    "os-evacuate": ("Evacuate", "Rebuilding a server away from a host that is down."),
    "os-extended-evacuate-find-host": ("ExtendedEvacuateFindHost", "An evacuation need not name a host."),
    "os-extended-floating-ips": ("ExtendedFloatingIps", "A floating IP may be given to a chosen fixed address."),
    "os-extended-hypervisors": ("ExtendedHypervisors", "A hypervisor shows its address."),
    "os-extended-networks": ("ExtendedNetworks", "A network has more fields for admins."),
    "os-extended-quotas": ("ExtendedQuotas", "Resetting a quota, or forcing one below its use."),
    "os-extended-rescue-with-image": ("ExtendedRescueWithImage", "A rescue may name its image."),
    "os-extended-services": ("ExtendedServices", "A disabled service shows why."),
    "os-extended-services-delete": ("ExtendedServicesDelete", "Removing a host."),
    "os-extended-status": ("ExtendedStatus", "A server shows its state, task and power."),
    "os-extended-volumes": ("ExtendedVolumes", "A server shows its volumes."),
    "os-flavor-access": ("FlavorAccess", "Flavors that only some projects may use."),
    "os-flavor-extra-specs": ("FlavorExtraSpecs", "A flavor's extra specs."),
    "os-flavor-manage": ("FlavorManage", "Creating and deleting flavors."),
    "os-flavor-rxtx": ("FlavorRxtx", "A flavor shows its bandwidth factor."),
    "os-flavor-swap": ("FlavorSwap", "A flavor shows its swap disk."),
    "os-floating-ip-pools": ("FloatingIpPools", "Listing the pools of floating IPs."),
    "os-floating-ips": ("FloatingIps", "Floating IPs."),
    "os-hosts": ("Hosts", "Listing hosts, and what each project has on one."),
    "os-hypervisor-status": ("HypervisorStatus", "A hypervisor shows whether it is up and enabled."),
    "os-hypervisors": ("Hypervisors", "Nodes and their use."),
    "os-instance-actions": ("InstanceActions", "What was asked of a server, and how it ended."),
    "os-instance_usage_audit_log": ("OSInstanceUsageAuditLog", "Which hosts have audited their usage."),
    "os-keypairs": ("Keypairs", "Users' public keys."),
    "os-lock-server": ("LockServer", "Guarding a server against changes."),
    "os-migrate-server": ("MigrateServer", "Cold and live migration."),
    "os-migrations": ("Migrations", "Listing moves."),
    "os-multiple-create": ("MultipleCreate", "Several servers in one request."),
    "os-networks": ("Networks", "Listing networks."),
    "os-pause-server": ("PauseServer", "Pausing a guest."),
    "os-personality": ("Personality", "Files that a guest writes to its disk when it first boots."),
    "os-quota-class-sets": ("QuotaClasses", "Default quotas."),
    "os-quota-sets": ("Quotas", "A project's quotas."),
    "os-rescue": ("Rescue", "Booting a server from another disk."),
    "os-security-groups": ("SecurityGroups", "A server's security groups."),
    "os-server-diagnostics": ("ServerDiagnostics", "What a hypervisor measures of a guest."),
    "os-server-external-events": ("ServerExternalEvents", "Events about ports and volumes from their services."),
    "os-server-group-quotas": ("ServerGroupQuotas", "Quotas of groups and of their members."),
    "os-server-groups": ("ServerGroups", "Keeping servers together or apart."),
    "os-server-list-multi-status": ("ServerListMultiStatus", "Listing servers by several statuses."),
    "os-server-password": ("ServerPassword", "The encrypted password that a guest has stored."),
    "os-server-sort-keys": ("ServerSortKeys", "Sorting a list of servers."),
    "os-server-start-stop": ("ServerStartStop", "Starting and stopping a guest."),
    "os-services": ("Services", "Disabling a host, or forcing it down."),
    "os-shelve": ("Shelve", "Keeping a server as an image, on no host."),
    "os-simple-tenant-usage": ("SimpleTenantUsage", "The hours that each project has used."),
    "os-suspend-server": ("SuspendServer", "Saving a guest's memory to disk."),
    "os-tenant-networks": ("OSTenantNetworks", "Listing networks, in a shorter form."),
    "os-used-limits": ("UsedLimits", "Limits show their use."),
    "os-used-limits-for-admin": ("UsedLimitsForAdmin", "Admins can read another project's limits."),
    "os-user-data": ("UserData", "Data for a guest's first boot."),
    "os-user-quotas": ("UserQuotas", "Quotas for one user in a project."),
    "os-volume-attachment-update": ("VolumeAttachmentUpdate", "Changing a volume attachment."),
    "os-volumes": ("Volumes", "Volumes, their snapshots, and attaching them."),
}
# Nova's list never changes, so it also names features that Nova has removed, or that this cloud lacks.
ONLY_NAMED = {
    "os-admin-password": "AdminPassword",
    "os-agents": "Agents",
    "os-assisted-volume-snapshots": "AssistedVolumeSnapshots",
    "os-cell-capacities": "CellCapacities",
    "os-cells": "Cells",
    "os-certificates": "Certificates",
    "os-cloudpipe": "Cloudpipe",
    "os-cloudpipe-update": "CloudpipeUpdate",
    "os-fixed-ips": "FixedIPs",
    "os-floating-ip-dns": "FloatingIpDns",
    "os-floating-ips-bulk": "FloatingIpsBulk",
    "os-fping": "Fping",
    "os-hide-server-addresses": "HideServerAddresses",
    "os-networks-associate": "NetworkAssociationSupport",
    "os-preserve-ephemeral-rebuild": "PreserveEphemeralOnRebuild",
    "os-security-group-default-rules": "SecurityGroupDefaultRules",
    "os-virtual-interfaces": "VirtualInterfaces",
}
NOT_AVAILABLE = "Listed for old clients. This cloud does not have the feature."
EXTENSIONS = SERVED | {alias: (name, NOT_AVAILABLE) for alias, name in ONLY_NAMED.items()}
UNDER_V2 = EXTENSIONS | {"OS-EXT-VIF-NET": ("ExtendedVIFNet", NOT_AVAILABLE)}
# Left over from the XML API, and the same for every extension.
LEGACY_FIELDS = {
    "namespace": "http://docs.openstack.org/compute/ext/fake_xml",
    "updated": "2014-12-03T00:00:00Z",
    "links": [],
}


def _listed(call: Call) -> Mapping[str, tuple[str, str]]:
    return UNDER_V2 if call.request.env["PATH_INFO"].startswith("/v2/") else EXTENSIONS


def _extension(alias: str) -> Document:
    name, description = UNDER_V2[alias]
    return {"alias": alias, "name": name, "description": description, **LEGACY_FIELDS}


def index(call: Call) -> Document:
    return {"extensions": [_extension(alias) for alias in sorted(_listed(call))]}


def show(call: Call) -> Document:
    if call.path["alias"] not in _listed(call):
        raise not_found("Extension", call.path["alias"])
    return {"extension": _extension(call.path["alias"])}


RULE = "os_compute_api:extensions"
ROUTES = [Route("GET", "/extensions", index, rule=RULE), Route("GET", "/extensions/{alias}", show, rule=RULE)]
