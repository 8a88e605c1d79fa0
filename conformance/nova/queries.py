"""Reports Nova's schemas, and how Nova evaluates requests and policy files. This runs in Nova's environment.

The argument names a query. Standard input has a JSON list of cases, and standard output gets a JSON list of results.
"""

import ast
import collections
import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

Case = dict[str, Any]

# The attributes in which Nova's decorators keep a handler's schemas.
SCHEMA_ATTRIBUTES = {
    "request": "request_body_schemas",
    "query": "request_query_schemas",
    "response": "response_body_schemas",
}


def schemas(case: Case) -> list[dict[str, Any]]:
    """Every schema, with its `method`, `path`, `action`, `kind`, and `min` and `max` microversion (None if open)."""
    entries = []
    for method, path, action, handler in _handlers():
        for kind, attribute in SCHEMA_ATTRIBUTES.items():
            container = getattr(handler, attribute, None)
            for schema, *bounds in container._schemas if container else ():
                first, last = (None if version.is_null() else version.get_string() for version in bounds)
                route = {"method": method, "path": path, "action": action}
                entries.append(route | {"kind": kind, "min": first, "max": last, "schema": schema})
    return entries


def requests(case: Case) -> list[bool]:
    """Whether each document is valid for the schema, with Nova's formats and its parsing of numbers in strings."""
    from nova import exception
    from nova.api.validation import validators

    validator = validators._SchemaValidator(case["schema"])

    def is_valid(document: object) -> bool:
        try:
            validator.validate(document)
        except (exception.ValidationError, ValueError):
            return False
        return True

    return [is_valid(document) for document in case["documents"]]


def extensions(case: Case) -> dict[str, list[list[str]]]:
    """The alias and name of each extension, under each root of the API."""
    module = _routes().extension_info
    lists = {"/v2.1": module.EXTENSION_LIST, "/v2": module.EXTENSION_LIST_LEGACY_V2_COMPATIBLE}
    return {root: [[item["alias"], item["name"]] for item in items] for root, items in lists.items()}


def rules(case: Case) -> dict[str, list[str | None]]:
    """Each policy rule's default and former name."""
    from nova import policies

    return {rule.name: [rule.check_str, getattr(rule.deprecated_rule, "name", None)] for rule in policies.list_rules()}


def targets(case: Case) -> dict[str, list[list[str]]]:
    """For each policy rule, the keys of the targets that it is checked against, where Nova's source lists them."""
    package = _routes().__package__
    found = collections.defaultdict(list)
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{package}.") and module.__file__:
            for call in ast.walk(ast.parse(Path(module.__file__).read_text())):
                if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "can":
                    target: list[Any] = [*call.args[1:2], *(k.value for k in call.keywords if k.arg == "target")]
                    with contextlib.suppress(NameError, AttributeError):
                        keys = [key.value for key in target[0].keys] if target else ["project_id", "user_id"]
                        found[eval(ast.unparse(call.args[0]), vars(module))].append(keys)
    return found


def decisions(case: Case) -> list[list[str]]:
    """The policy rules that each caller passes, under a configuration file."""
    from nova import conf, context, policy

    conf.CONF([], default_config_files=[case["config"]])
    policy.reset()
    policy.init(suppress_deprecation_warnings=True)
    callers = [context.RequestContext(**caller) for caller in case["callers"]]
    return [
        [rule for rule, target in case["rules"].items() if policy.authorize(caller, rule, target, do_raise=False)]
        for caller in callers
    ]


def _routes() -> Any:
    from nova import config

    # Creating a controller creates RPC clients, which need a transport.
    os.environ["OS_DEFAULT__TRANSPORT_URL"] = "fake:/"
    config.parse_args([], default_config_files=[], configure_db=False)
    from nova.api.openstack.compute import routes

    return routes


def _handlers() -> Iterator[tuple[str, str, str | None, object]]:
    """The method, path, action and handler of every route."""
    for path, methods in _routes().ROUTE_LIST:
        # A string is a redirect.
        if isinstance(methods, str):
            continue
        for method, (factory, name) in methods.items():
            resource = factory()
            if name == "action":
                yield from ((method, path, action, handler) for action, handler in resource.wsgi_actions.items())
            else:
                yield method, path, None, getattr(resource.controller, name)


def main() -> None:
    os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "true"
    # Importing Nova would probe the default route for this host's address.
    with mock.patch("oslo_utils.netutils.get_my_ipv4", return_value="127.0.0.1"):
        from nova import objects

        objects.register_all()
    query = {each.__name__: each for each in (schemas, requests, extensions, rules, targets, decisions)}[sys.argv[1]]
    json.dump([query(case) for case in json.load(sys.stdin)], sys.stdout)


if __name__ == "__main__":
    main()
