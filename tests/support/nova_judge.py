"""Run by the installed Nova's Python: says what Nova itself makes of requests and of policy files.

It reads a list of cases as JSON, and prints a list of verdicts.
"""

import ast
import collections
import contextlib
import json
import os
import sys
from pathlib import Path
from unittest import mock


def requests(case):
    """Whether each document fits the schema, with Nova's own formats and its reading of numbers in strings."""
    from nova import exception
    from nova.api.validation import validators

    validator = validators._SchemaValidator(case["schema"])

    def fits(document):
        try:
            validator.validate(document)
        except (exception.ValidationError, ValueError):
            return False
        return True

    return [fits(document) for document in case["documents"]]


def rules(case):
    """Each rule's default, and its former name."""
    from nova import policies

    return {rule.name: [rule.check_str, getattr(rule.deprecated_rule, "name", None)] for rule in policies.list_rules()}


def targets(case):
    """The keys of each target that a rule is checked against, where the source spells them out."""
    from nova import config

    config.parse_args([], default_config_files=[], configure_db=False, init_rpc=False)
    from nova.api.openstack.compute import routes

    found = collections.defaultdict(list)
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{routes.__package__}."):
            for call in ast.walk(ast.parse(Path(module.__file__).read_text())):
                if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "can":
                    given = [*call.args[1:2], *(word.value for word in call.keywords if word.arg == "target")]
                    with contextlib.suppress(NameError, AttributeError):
                        keys = [key.value for key in given[0].keys] if given else ["project_id", "user_id"]
                        found[eval(ast.unparse(call.args[0]), vars(module))].append(keys)
    return found


def decisions(case):
    """The rules that each caller passes under a configuration file."""
    from nova import conf, context, policy

    conf.CONF([], default_config_files=[case["config"]])
    policy.reset()
    policy.init(suppress_deprecation_warnings=True)
    callers = [context.RequestContext(**caller) for caller in case["callers"]]
    return [
        [rule for rule, target in case["rules"].items() if policy.authorize(caller, rule, target, do_raise=False)]
        for caller in callers
    ]


if __name__ == "__main__":
    os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "true"
    # Importing Nova would probe the default route for this host's address.
    with mock.patch("oslo_utils.netutils.get_my_ipv4", return_value="127.0.0.1"):
        from nova import objects

        objects.register_all()
    judge = {"requests": requests, "rules": rules, "targets": targets, "decisions": decisions}[sys.argv[1]]
    json.dump([judge(case) for case in json.load(sys.stdin)], sys.stdout)
