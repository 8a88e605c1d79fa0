"""The deprecated names and defaults of Nova's policy rules.

oslo.policy applies a deprecated name in a policy file, unless the file also sets the new name. With `[oslo_policy]
enforce_new_defaults = false` it also applies the deprecated defaults, which have no reader or manager role.
"""

from oslo_policy.policy import DeprecatedRule

API = "os_compute_api"
_ADMIN, _OWNER = "rule:admin_api", "rule:admin_or_owner"
_IS_ADMIN, _IS_OWNER = "is_admin:True", "is_admin:True or project_id:%(project_id)s"
_VOLUME_VERBS = ("create", "delete", "detail", "list", "show")


def _split(name: str, default: str, *parts: str) -> dict[str, tuple[str, str]]:
    return {f"{API}:{name}:{part}": (f"{API}:{name}", default) for part in parts}


# Each rule's former name and default.
FORMER = {
    **dict.fromkeys(
        ("context_is_admin", "project_manager_api", "project_manager_or_admin", "service_api", "service_or_admin"),
        (_ADMIN, _IS_ADMIN),
    ),
    **dict.fromkeys(
        ("project_member_api", "project_member_or_admin", "project_reader_api", "project_reader_or_admin"),
        (_OWNER, _IS_OWNER),
    ),
    f"{API}:limits:other_project": (f"{API}:os-used-limits", _ADMIN),
    f"{API}:os-flavor-access": (f"{API}:os-flavor-access", _OWNER),
    f"{API}:os-unrescue": (f"{API}:os-rescue", _OWNER),
    f"{API}:servers:show:flavor-extra-specs": (f"{API}:os-flavor-extra-specs:index", _OWNER),
    **_split("os-attach-interfaces", _OWNER, "create", "delete", "list", "show"),
    **_split("os-baremetal-nodes", _ADMIN, "list", "show"),
    **_split("os-deferred-delete", _OWNER, "force", "restore"),
    **_split("os-floating-ips", _OWNER, "add", "create", "delete", "list", "remove", "show"),
    **_split("os-hosts", _ADMIN, "list", "reboot", "show", "shutdown", "start", "update"),
    **_split("os-hypervisors", _ADMIN, "list", "list-detail", "search", "servers", "show", "statistics", "uptime"),
    **_split("os-instance-actions", _OWNER, "list", "show"),
    **_split("os-instance-usage-audit-log", _ADMIN, "list", "show"),
    **_split("os-migrate-server:migrate_live", "rule:context_is_admin", "host"),
    **_split("os-migrations:index", "rule:context_is_admin", "all_projects", "host"),
    **_split("os-multinic", _OWNER, "add", "remove"),
    **{f"{API}:os-networks:{part}": (f"{API}:os-networks:view", _OWNER) for part in ("list", "show")},
    **_split("os-security-groups", _OWNER, "add", "create", "delete", "get", "list", "remove", "show", "update"),
    **_split("os-security-groups", _OWNER, "rule:create", "rule:delete"),
    **_split("os-server-password", _OWNER, "clear", "show"),
    **_split("os-services", _ADMIN, "delete", "list", "update"),
    **_split("os-tenant-networks", _OWNER, "list", "show"),
    **_split("os-volumes", _OWNER, *_VOLUME_VERBS, *(f"snapshots:{verb}" for verb in _VOLUME_VERBS)),
    **_split("servers:migrations:index", "rule:context_is_admin", "host"),
}


def former_rule(name: str) -> DeprecatedRule | None:
    if name not in FORMER:
        return None
    return DeprecatedRule(*FORMER[name], deprecated_reason="Nova has replaced it.", deprecated_since="1.0")
