"""The Compute API's policy rules with their routes, for `oslopolicy-sample-generator --namespace wharfinger`."""

from collections import defaultdict

from oslo_policy.policy import RuleDefault

from wharfinger.api.operator import table as operator
from wharfinger.api.policy.defaults import RULES, default_rules
from wharfinger.api.routes import table, unsupported
from wharfinger.common.http.policy import with_routes


def list_rules() -> list[RuleDefault]:
    routes: defaultdict[str | None, list[tuple[str, str]]] = defaultdict(list)
    for route in (*table.ROUTES, *unsupported.ROUTES, *operator.ROUTES):
        routes[route.rule].append((route.method, f"{route.path} ({route.action})" if route.action else route.path))
    return [
        with_routes(rule, [route for name in (rule.name, *RULES[rule.name].checked_after) for route in routes[name]])
        for rule in default_rules()
    ]
