"""Our policy against the installed Nova's: its rules, their targets, and what each makes of an operator's file."""

import dataclasses
import itertools
import json

import pytest

from conformance.nova.installed import ask_nova
from wharfinger.api.policy.defaults import OWNERLESS, RULES, Decisions
from wharfinger.api.policy.deprecated import FORMER
from wharfinger.common.config import loading
from wharfinger.common.http import auth

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.timeout(900)]

API = "os_compute_api"
# Its details are written for the server's owner here, so readers may see them.
OPENED = f"{API}:os-instance-actions:events:details"
NOVAS = [rule for rule in RULES if not rule.startswith("wharfinger:") and rule != "network:choose_fixed_ip"]
ROLES = [
    (), ("reader",), ("member", "reader"), ("manager", "member", "reader"), ("admin", "manager", "member", "reader"),
    ("admin",), ("service",), ("support",),
]  # fmt: skip
CALLERS = [
    auth.Caller(user_id=user, project_id=project, roles=roles, user_domain_id=domain, project_domain_id=domain)
    for roles, (user, project, domain) in itertools.product(ROLES, [("u", "p", "d"), ("v", "p", "d"), ("w", "q", "e")])
]
TARGET = {"project_id": "p", "user_id": "u"}
OLD_DEFAULTS = "enforce_new_defaults = false"
FILES = [
    ({}, ""),
    ({}, OLD_DEFAULTS),
    ({old: "role:support" for old, _ in FORMER.values() if old.startswith(API)}, ""),
    ({old: default for old, default in FORMER.values() if old.startswith(API)}, ""),
    ({f"{API}:os-services": "role:support", f"{API}:os-services:list": "role:reader"}, OLD_DEFAULTS),
    ({"context_is_admin": "role:support", "admin_api": "is_admin:true", f"{API}:servers:stop": "rule:admin_api"}, ""),
    ({"project_member_api": "role:member and user_id:%(user_id)s", "default": "@", "not_a_rule": "!"}, ""),
    ({"staff": "project_domain_id:e and is_admin_project:True", f"{API}:os-evacuate": "rule:staff"}, ""),
    ({f"{API}:os-hypervisors:list": "rule:admin_or_owner", f"{API}:os-volumes:list": "!"}, ""),
]


@pytest.fixture(scope="module")
def ownerless():
    (targets,) = ask_nova("targets", [{}])
    return {rule for rule, calls in targets.items() if not any(calls)}


def test_the_rules_have_novas_names_former_names_and_targets(ownerless):
    (theirs,) = ask_nova("rules", [{}])
    assert set(NOVAS) - theirs.keys() == set()
    assert {rule: FORMER.get(rule, [None])[0] for rule in NOVAS} == {rule: theirs[rule][1] for rule in NOVAS}
    assert set(filter(OWNERLESS.fullmatch, NOVAS)) == ownerless & set(NOVAS)


def test_an_operators_file_allows_the_same_callers_as_in_nova(ownerless, tmp_path):
    configs = []
    for number, (rules, setting) in enumerate(FILES):
        (tmp_path / f"{number}.yaml").write_text(json.dumps(rules))
        configs.append(tmp_path / f"{number}.conf")
        configs[-1].write_text(f"[oslo_policy]\npolicy_file = {tmp_path / f'{number}.yaml'}\n{setting}\n")
    targets = {rule: {} if rule in ownerless else TARGET for rule in NOVAS if rule != OPENED}
    callers = [dataclasses.asdict(caller) for caller in CALLERS]
    verdicts = ask_nova("decisions", [{"config": str(path), "callers": callers, "rules": targets} for path in configs])
    # Each file changes something.
    assert len({json.dumps(verdict) for verdict in verdicts}) == len(FILES)

    for path, described, theirs in zip(configs, FILES, verdicts, strict=True):
        ours = Decisions(loading.load("test", [f"--config-file={path}"], auth.register))
        for caller, passed in zip(CALLERS, theirs, strict=True):
            assert {rule for rule in targets if ours.allows(caller, rule, TARGET)} == set(passed), (caller, described)
