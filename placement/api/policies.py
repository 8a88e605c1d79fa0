"""The default policy, under Placement's rule names, so that an operator's policy file carries over."""

import functools
import logging
import time
from collections.abc import Iterable, Iterator

from oslo_config import cfg
from oslo_policy.policy import DeprecatedRule, RuleDefault

from wharfinger.common.http.auth import Caller, Policy
from wharfinger.placement.api import policy_location

LOG = logging.getLogger(__name__)

PREFIX = "placement:"
SCOPES = ["project"]

BASE_RULES = {
    "admin_api": "role:admin",
    "service_api": "role:service",
    "admin_or_service_api": "role:admin or role:service",
    "project_reader_api": "role:reader and project_id:%(project_id)s",
    "admin_or_project_reader_or_service_api": "role:admin or rule:project_reader_api or role:service",
}
# These admit administrators too while [oslo_policy] enforce_new_defaults is false.
ONCE_FOR_ADMINS = ("service_api", "project_reader_api")

# Every rule that a route names is USUAL, but for these.
USUAL = "rule:admin_or_service_api"
UNUSUAL = {
    "usages": "rule:admin_or_project_reader_or_service_api",
    "reshaper:reshape": "rule:service_api",
}

REMEMBERED_SECONDS = 2


def defaults(actions: Iterable[str]) -> Iterator[RuleDefault]:
    for name, check in BASE_RULES.items():
        legacy = DeprecatedRule(name, "role:admin", deprecated_reason="Secure RBAC.", deprecated_since="0.1")
        yield RuleDefault(name, check, deprecated_rule=legacy if name in ONCE_FOR_ADMINS else None)
    for action in sorted(set(actions)):
        yield RuleDefault(PREFIX + action, UNUSUAL.get(action, USUAL), scope_types=SCOPES)


class Decisions:
    """oslo.policy looks at its files for every check, so answers are kept a moment."""

    def __init__(self, conf: cfg.ConfigOpts, actions: Iterable[str]) -> None:
        rules = list(defaults(actions))
        for warning in policy_location.check_common_files(conf, rules):
            LOG.warning("%s", warning)
        self._policy = Policy(conf, rules)
        self._remembered = functools.lru_cache(maxsize=4096)(self._decide)

    def allows(self, caller: Caller, action: str, project_id: str | None) -> bool:
        return self._remembered(caller, action, project_id, time.monotonic() // REMEMBERED_SECONDS)

    def _decide(self, caller: Caller, action: str, project_id: str | None, period: float) -> bool:
        return self._policy.allows(caller, PREFIX + action, {"project_id": project_id, "user_id": caller.user_id})
