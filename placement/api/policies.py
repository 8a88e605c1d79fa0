"""Placement's default policy. The rules have OpenStack Placement's names, so that its policy files still work."""

import logging
from collections import defaultdict

from oslo_config import cfg
from oslo_policy.policy import DeprecatedRule, RuleDefault

from wharfinger.common.http.auth import Caller
from wharfinger.common.http.policy import Policy, cache_briefly, with_routes
from wharfinger.placement.api import policy_location
from wharfinger.placement.api.routes import ROUTES

LOG = logging.getLogger(__name__)

PREFIX = "placement:"
SCOPES = ["project"]

# Each rule's check and description.
BASE_RULES = {
    "admin_api": ("role:admin", "An admin."),
    "service_api": ("role:service", "Another OpenStack service."),
    "admin_or_service_api": ("role:admin or role:service", "The default for most requests."),
    "project_reader_api": ("role:reader and project_id:%(project_id)s", "A reader of the project in the request."),
    "admin_or_project_reader_or_service_api": (
        "role:admin or rule:project_reader_api or role:service",
        "The default for reading a project's usage.",
    ),
}
# These rules also allow admins while [oslo_policy] enforce_new_defaults is false.
FORMERLY_FOR_ADMINS = ("service_api", "project_reader_api")

DEFAULT_CHECK = "rule:admin_or_service_api"
OTHER_CHECKS = {
    "usages": "rule:admin_or_project_reader_or_service_api",
    "reshaper:reshape": "rule:service_api",
}
DESCRIPTIONS = {
    "allocation_candidates:list": "Find the providers that can satisfy a request for resources.",
    "allocations:delete": "Delete a consumer's allocations.",
    "allocations:list": "List a consumer's allocations.",
    "allocations:manage": "Replace the allocations of several consumers at once.",
    "allocations:update": "Replace a consumer's allocations.",
    "reshaper:reshape": "Move inventories and allocations between providers at once.",
    "resource_classes:create": "Create a custom resource class.",
    "resource_classes:delete": "Delete a custom resource class.",
    "resource_classes:list": "List resource classes.",
    "resource_classes:show": "Show a resource class.",
    "resource_classes:update": "Create a custom resource class with PUT. Up to microversion 1.6, rename one.",
    "resource_providers:aggregates:list": "List a provider's aggregates.",
    "resource_providers:aggregates:update": "Replace a provider's aggregates.",
    "resource_providers:allocations:list": "List the allocations on a provider.",
    "resource_providers:create": "Create a provider.",
    "resource_providers:delete": "Delete a provider.",
    "resource_providers:inventories:create": "Add an inventory to a provider.",
    "resource_providers:inventories:delete": "Delete one or all of a provider's inventories.",
    "resource_providers:inventories:list": "List a provider's inventories.",
    "resource_providers:inventories:show": "Show one of a provider's inventories.",
    "resource_providers:inventories:update": "Replace one or all of a provider's inventories.",
    "resource_providers:list": "List providers.",
    "resource_providers:show": "Show a provider.",
    "resource_providers:traits:delete": "Remove all traits from a provider.",
    "resource_providers:traits:list": "List a provider's traits.",
    "resource_providers:traits:update": "Replace a provider's traits.",
    "resource_providers:update": "Change a provider's name or parent.",
    "resource_providers:usages": "Show how much of a provider is allocated.",
    "traits:delete": "Delete a custom trait.",
    "traits:list": "List traits.",
    "traits:show": "Check whether a trait exists.",
    "traits:update": "Create a custom trait.",
    "usages": "Show how much is allocated to a project or a user.",
}


def list_rules() -> list[RuleDefault]:
    """Also the entry point for `oslopolicy-sample-generator --namespace wharfinger-placement`."""
    rules = []
    for name, (check, description) in BASE_RULES.items():
        former = DeprecatedRule(name, "role:admin", deprecated_reason="Secure RBAC.", deprecated_since="0.1")
        rules.append(RuleDefault(name, check, description, former if name in FORMERLY_FOR_ADMINS else None))
    routes = defaultdict(list)
    for path, on_path in ROUTES.items():
        for route in on_path:
            if route.action:
                routes[route.action].append((route.method, path))
    for action in sorted(routes):
        check = OTHER_CHECKS.get(action, DEFAULT_CHECK)
        rule = RuleDefault(PREFIX + action, check, DESCRIPTIONS[action], scope_types=SCOPES)
        rules.append(with_routes(rule, routes[action]))
    return rules


class Decisions:
    """Applies the policy to a route's action."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        rules = list_rules()
        for warning in policy_location.check_compute_files(conf, rules):
            LOG.warning("%s", warning)
        self._policy = Policy(conf, rules)
        self._cached = cache_briefly(self._decide)

    def allows(self, caller: Caller, action: str, project_id: str | None) -> bool:
        return self._cached(caller, action, project_id)

    def _decide(self, caller: Caller, action: str, project_id: str | None) -> bool:
        return self._policy.allows(caller, PREFIX + action, {"project_id": project_id, "user_id": caller.user_id})
