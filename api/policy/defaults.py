"""The default policy, under Nova's rule names, so that an operator's policy file carries over."""

import functools
import re
import time
from collections.abc import Mapping

from oslo_config import cfg
from oslo_policy.policy import RuleDefault

from wharfinger.api.policy.deprecated import former_rule
from wharfinger.common.http.auth import Caller, Policy

ANYONE = "@"
ADMIN = "rule:context_is_admin"
MANAGER = "rule:project_manager_or_admin"
MEMBER = "rule:project_member_or_admin"
READER = "rule:project_reader_or_admin"
SERVICE = "rule:service_or_admin"
USER = f"{ADMIN} or user_id:%(user_id)s"

IS_ADMIN = "context_is_admin"

RULES = {
    IS_ADMIN: "role:admin",
    "admin_api": "is_admin:True",
    "admin_or_owner": "is_admin:True or project_id:%(project_id)s",
    "project_manager_api": "role:manager and project_id:%(project_id)s",
    "project_member_api": "role:member and project_id:%(project_id)s",
    "project_reader_api": "role:reader and project_id:%(project_id)s",
    "service_api": "role:service",
    "project_manager_or_admin": f"rule:project_manager_api or {ADMIN}",
    "project_member_or_admin": f"rule:project_member_api or {ADMIN}",
    "project_reader_or_admin": f"rule:project_reader_api or {ADMIN}",
    "service_or_admin": f"rule:service_api or {ADMIN}",
    "compute:aggregates:images": ADMIN,
    "compute:server:topology:index": READER,
    "compute:servers:create:requested_destination": ADMIN,
    "network:attach_external_network": ADMIN,
    # Not one of Nova's: naming a server's address on a network of another project.
    "network:choose_fixed_ip": ADMIN,
    "os_compute_api:extensions": ANYONE,
    "os_compute_api:ips:index": READER,
    "os_compute_api:ips:show": READER,
    "os_compute_api:limits": ANYONE,
    "os_compute_api:limits:other_project": ADMIN,
    "os_compute_api:os-admin-actions:inject_network_info": ADMIN,
    "os_compute_api:os-admin-actions:reset_state": ADMIN,
    "os_compute_api:os-aggregates:add_host": ADMIN,
    "os_compute_api:os-aggregates:create": ADMIN,
    "os_compute_api:os-aggregates:delete": ADMIN,
    "os_compute_api:os-aggregates:index": ADMIN,
    "os_compute_api:os-aggregates:remove_host": ADMIN,
    "os_compute_api:os-aggregates:set_metadata": ADMIN,
    "os_compute_api:os-aggregates:show": ADMIN,
    "os_compute_api:os-aggregates:update": ADMIN,
    "os_compute_api:os-attach-interfaces:create": MEMBER,
    "os_compute_api:os-attach-interfaces:delete": MEMBER,
    "os_compute_api:os-attach-interfaces:list": READER,
    "os_compute_api:os-attach-interfaces:show": READER,
    "os_compute_api:os-availability-zone:detail": ADMIN,
    "os_compute_api:os-availability-zone:list": ANYONE,
    "os_compute_api:os-console-auth-tokens": ADMIN,
    "os_compute_api:os-console-output": MEMBER,
    "os_compute_api:os-create-backup": MEMBER,
    "os_compute_api:os-deferred-delete:force": MEMBER,
    "os_compute_api:os-deferred-delete:restore": MEMBER,
    "os_compute_api:os-evacuate": ADMIN,
    "os_compute_api:os-extended-server-attributes": ADMIN,
    "os_compute_api:os-flavor-access": ADMIN,
    "os_compute_api:os-flavor-access:add_tenant_access": ADMIN,
    "os_compute_api:os-flavor-access:remove_tenant_access": ADMIN,
    "os_compute_api:os-flavor-extra-specs:create": ADMIN,
    "os_compute_api:os-flavor-extra-specs:delete": ADMIN,
    "os_compute_api:os-flavor-extra-specs:index": READER,
    "os_compute_api:os-flavor-extra-specs:show": READER,
    "os_compute_api:os-flavor-extra-specs:update": ADMIN,
    "os_compute_api:os-flavor-manage:create": ADMIN,
    "os_compute_api:os-flavor-manage:delete": ADMIN,
    "os_compute_api:os-flavor-manage:update": ADMIN,
    "os_compute_api:os-hosts:list": ADMIN,
    "os_compute_api:os-hosts:reboot": ADMIN,
    "os_compute_api:os-hosts:show": ADMIN,
    "os_compute_api:os-hosts:shutdown": ADMIN,
    "os_compute_api:os-hosts:start": ADMIN,
    "os_compute_api:os-hosts:update": ADMIN,
    "os_compute_api:os-hypervisors:list": ADMIN,
    "os_compute_api:os-hypervisors:list-detail": ADMIN,
    "os_compute_api:os-hypervisors:search": ADMIN,
    "os_compute_api:os-hypervisors:servers": ADMIN,
    "os_compute_api:os-hypervisors:show": ADMIN,
    "os_compute_api:os-hypervisors:statistics": ADMIN,
    "os_compute_api:os-hypervisors:uptime": ADMIN,
    "os_compute_api:os-instance-actions:events": ADMIN,
    # Unlike Nova's, these details are written for the server's owner.
    "os_compute_api:os-instance-actions:events:details": READER,
    "os_compute_api:os-instance-actions:list": READER,
    "os_compute_api:os-instance-actions:show": READER,
    "os_compute_api:os-instance-usage-audit-log:list": ADMIN,
    "os_compute_api:os-instance-usage-audit-log:show": ADMIN,
    "os_compute_api:os-keypairs:create": USER,
    "os_compute_api:os-keypairs:delete": USER,
    "os_compute_api:os-keypairs:index": USER,
    "os_compute_api:os-keypairs:show": USER,
    "os_compute_api:os-lock-server:lock": MEMBER,
    "os_compute_api:os-lock-server:unlock": MEMBER,
    "os_compute_api:os-lock-server:unlock:unlock_override": ADMIN,
    "os_compute_api:os-migrate-server:migrate": MANAGER,
    "os_compute_api:os-migrate-server:migrate:host": ADMIN,
    "os_compute_api:os-migrate-server:migrate_live": MANAGER,
    "os_compute_api:os-migrate-server:migrate_live:host": ADMIN,
    "os_compute_api:os-migrations:index": MANAGER,
    "os_compute_api:os-migrations:index:all_projects": ADMIN,
    "os_compute_api:os-migrations:index:host": ADMIN,
    "os_compute_api:os-pause-server:pause": MEMBER,
    "os_compute_api:os-pause-server:unpause": MEMBER,
    "os_compute_api:os-quota-class-sets:show": ADMIN,
    "os_compute_api:os-quota-class-sets:update": ADMIN,
    "os_compute_api:os-quota-sets:defaults": ANYONE,
    "os_compute_api:os-quota-sets:delete": ADMIN,
    "os_compute_api:os-quota-sets:detail": READER,
    "os_compute_api:os-quota-sets:show": READER,
    "os_compute_api:os-quota-sets:update": ADMIN,
    "os_compute_api:os-remote-consoles": MEMBER,
    "os_compute_api:os-rescue": MEMBER,
    "os_compute_api:os-security-groups:add": MEMBER,
    "os_compute_api:os-security-groups:list": READER,
    "os_compute_api:os-security-groups:remove": MEMBER,
    "os_compute_api:os-server-diagnostics": ADMIN,
    "os_compute_api:os-server-external-events:create": SERVICE,
    "os_compute_api:os-server-groups:create": MEMBER,
    "os_compute_api:os-server-groups:delete": MEMBER,
    "os_compute_api:os-server-groups:index": READER,
    "os_compute_api:os-server-groups:index:all_projects": ADMIN,
    "os_compute_api:os-server-groups:show": READER,
    "os_compute_api:os-server-password:clear": MEMBER,
    "os_compute_api:os-server-password:show": READER,
    "os_compute_api:os-server-tags:delete": MEMBER,
    "os_compute_api:os-server-tags:delete_all": MEMBER,
    "os_compute_api:os-server-tags:index": READER,
    "os_compute_api:os-server-tags:show": READER,
    "os_compute_api:os-server-tags:update": MEMBER,
    "os_compute_api:os-server-tags:update_all": MEMBER,
    "os_compute_api:os-services:delete": ADMIN,
    "os_compute_api:os-services:list": ADMIN,
    "os_compute_api:os-services:update": ADMIN,
    "os_compute_api:os-shelve:shelve": MEMBER,
    "os_compute_api:os-shelve:shelve_offload": ADMIN,
    "os_compute_api:os-shelve:unshelve": MEMBER,
    "os_compute_api:os-shelve:unshelve_to_host": ADMIN,
    "os_compute_api:os-simple-tenant-usage:list": ADMIN,
    "os_compute_api:os-simple-tenant-usage:show": READER,
    "os_compute_api:os-suspend-server:resume": MEMBER,
    "os_compute_api:os-suspend-server:suspend": MEMBER,
    "os_compute_api:os-unrescue": MEMBER,
    "os_compute_api:os-volumes-attachments:create": MEMBER,
    "os_compute_api:os-volumes-attachments:delete": MEMBER,
    "os_compute_api:os-volumes-attachments:index": READER,
    "os_compute_api:os-volumes-attachments:show": READER,
    "os_compute_api:os-volumes-attachments:update": MEMBER,
    "os_compute_api:server-metadata:create": MEMBER,
    "os_compute_api:server-metadata:delete": MEMBER,
    "os_compute_api:server-metadata:index": READER,
    "os_compute_api:server-metadata:show": READER,
    "os_compute_api:server-metadata:update": MEMBER,
    "os_compute_api:server-metadata:update_all": MEMBER,
    "os_compute_api:servers:allow_all_filters": ADMIN,
    "os_compute_api:servers:confirm_resize": MEMBER,
    "os_compute_api:servers:create": MEMBER,
    "os_compute_api:servers:create:attach_network": MEMBER,
    "os_compute_api:servers:create:attach_volume": MEMBER,
    "os_compute_api:servers:create:forced_host": ADMIN,
    "os_compute_api:servers:create:zero_disk_flavor": ADMIN,
    "os_compute_api:servers:create_image": MEMBER,
    "os_compute_api:servers:create_image:allow_volume_backed": MEMBER,
    "os_compute_api:servers:delete": MEMBER,
    "os_compute_api:servers:detail": READER,
    "os_compute_api:servers:detail:get_all_tenants": ADMIN,
    "os_compute_api:servers:index": READER,
    "os_compute_api:servers:index:get_all_tenants": ADMIN,
    "os_compute_api:servers:migrations:delete": MANAGER,
    "os_compute_api:servers:migrations:force_complete": MANAGER,
    "os_compute_api:servers:migrations:index": MANAGER,
    "os_compute_api:servers:migrations:index:host": ADMIN,
    "os_compute_api:servers:migrations:show": ADMIN,
    "os_compute_api:servers:reboot": MEMBER,
    "os_compute_api:servers:rebuild": MEMBER,
    "os_compute_api:servers:resize": MEMBER,
    "os_compute_api:servers:revert_resize": MEMBER,
    "os_compute_api:servers:show": READER,
    "os_compute_api:servers:show:flavor-extra-specs": READER,
    "os_compute_api:servers:show:host_status": ADMIN,
    "os_compute_api:servers:show:host_status:unknown-only": ADMIN,
    "os_compute_api:servers:start": MEMBER,
    "os_compute_api:servers:stop": MEMBER,
    "os_compute_api:servers:update": MEMBER,
    # Our own routes.
    "wharfinger:audit": ADMIN,
    "wharfinger:capacity": ADMIN,
    "wharfinger:cells:list": ADMIN,
    "wharfinger:drains:cancel": ADMIN,
    "wharfinger:drains:list": ADMIN,
    "wharfinger:drains:show": ADMIN,
    "wharfinger:explain:flavor": ADMIN,
    "wharfinger:explain:server": ADMIN,
    "wharfinger:guests:keep": ADMIN,
    "wharfinger:guests:remove": ADMIN,
    "wharfinger:hosts:drain": ADMIN,
    "wharfinger:hosts:evacuate": ADMIN,
    "wharfinger:hosts:list": ADMIN,
    "wharfinger:operations:list": ADMIN,
    "wharfinger:operations:show": ADMIN,
    "wharfinger:restore": ADMIN,
}

# These are about the cloud, which has no owner. So in an operator's rule, `project_id:%(project_id)s` fits nobody.
OWNERLESS = re.compile(
    r"compute:aggregates:images|os_compute_api:(extensions|limits|os-flavor-extra-specs:(create|delete|update)"
    r"|os-(aggregates|availability-zone|flavor-access|flavor-manage|hosts|hypervisors|instance-usage-audit-log"
    r"|quota-class-sets|server-external-events|services):.*)"
)
REMEMBERED_SECONDS = 2


def default_rules() -> list[RuleDefault]:
    return [RuleDefault(name, check, deprecated_rule=former_rule(name)) for name, check in RULES.items()]


class Decisions:
    """oslo.policy looks at its files for every check, and one request makes several. So answers are kept a moment."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._policy = Policy(conf, default_rules())
        self._remembered = functools.lru_cache(maxsize=4096)(self._decide)

    def allows(self, caller: Caller, rule: str, target: Mapping[str, str]) -> bool:
        return self._remembered(caller, rule, tuple(target.items()), time.monotonic() // REMEMBERED_SECONDS)

    def is_admin(self, caller: Caller) -> bool:
        return self.allows(caller, IS_ADMIN, {"project_id": caller.project_id or "", "user_id": caller.user_id})

    def _decide(self, caller: Caller, rule: str, target: tuple[tuple[str, str], ...], period: float) -> bool:
        owner = {} if OWNERLESS.fullmatch(rule) else dict(target)
        return self._policy.allows(caller, rule, owner, is_admin=rule != IS_ADMIN and self.is_admin(caller))
