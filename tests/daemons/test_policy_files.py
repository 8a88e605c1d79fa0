import json

import pytest
from oslo_policy.policy import RuleDefault

from wharfinger.common import config
from wharfinger.common.errors import SetupError
from wharfinger.common.http import auth
from wharfinger.common.http.policy_files import Enforcer

DEFAULTS = [RuleDefault(f"servers:{name}", "role:member") for name in ("list", "stop", "show")]
PLAIN = '# Für uns\n"servers:list": "role:prüfer or role:admin"\n"servers:stop": "!"\n'


@pytest.fixture
def conf(tmp_path):
    (tmp_path / "conf").write_text("[oslo_policy]\npolicy_file = ours.yaml\n")
    return config.load("test", [f"--config-file={tmp_path / 'conf'}"], auth.register)


@pytest.fixture
def save(tmp_path):
    def write(content):
        (tmp_path / "draft").write_bytes(content if isinstance(content, bytes) else content.encode())
        (tmp_path / "draft").replace(tmp_path / "ours.yaml")

    return write


def allowed(policy, role):
    caller = auth.Caller(user_id="u", project_id="p", roles=(role,))
    return [rule.name for rule in DEFAULTS if policy.allows(caller, rule.name, {})]


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", " \t\n"),
        PLAIN.replace('"servers:stop', '  "servers:stop'),
        PLAIN.replace('"servers:list"', '\t" servers:list "').replace('"!"', '" ! "'),
        PLAIN.replace(" ", "\N{NO-BREAK SPACE}"),
        'servers:list: >\n  role:prüfer\n  or role:admin\nservers:stop: "!"',
        json.dumps({"servers:list": "role:prüfer or role:admin", "servers:stop": "!"}, indent="\t"),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(conf, save, content):
    save(content)
    policy = auth.Policy(conf, DEFAULTS)
    assert (allowed(policy, "prüfer"), allowed(policy, "member")) == (["servers:list"], ["servers:show"])


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "ours.yaml does not exist"),
        ('"a": "@"\n"b": @\n', "ours.yaml, line 2: expected"),
        ("- role:admin", "expected lines of the form"),
        ('"servers:stop":\n', "the rule servers:stop must be text"),
        ('"servers:stop": "role:admin or"', "the rule servers:stop cannot be understood"),
        ('"servers:stop": "not admin"', "the rule servers:stop cannot be understood"),
        ('"servers:stop": "not role: admin"', "the rule servers:stop cannot be understood"),
        (PLAIN.replace('"servers:stop"', "“servers:stop”"), "curly quotes"),
        (PLAIN.encode("latin-1"), "not UTF-8"),
    ],
)
def test_a_mistake_stops_the_start(conf, save, content, complaint):
    if content:
        save(content)
    with pytest.raises(SetupError, match=complaint):
        auth.Policy(conf, DEFAULTS)


def test_a_rule_that_nothing_uses_or_defines_is_named(conf, save):
    save('"servers:stpo": "!"\n"ours": "role:a"\n"servers:list": "rule:ours or (rule:theirs)"')
    assert list(Enforcer(conf, DEFAULTS).doubts()) == [
        "The policy rule servers:stpo is not used by this API. Did you mean servers:stop?",
        "The policy cites rule:theirs, which is not defined.",
    ]


def test_a_file_that_is_broken_or_removed_later_opens_nothing(conf, save, tmp_path, caplog):
    save(PLAIN)
    policy = auth.Policy(conf, DEFAULTS)
    save(PLAIN + '"half a li')
    assert allowed(policy, "member") == ["servers:show"]
    (tmp_path / "ours.yaml").unlink()
    assert allowed(policy, "member") == ["servers:show"]
    assert caplog.text.count("Its earlier rules stay in force.") == 2
    save("# Nothing.\n")
    assert len(allowed(policy, "member")) == 3


def test_files_in_a_policy_folder_come_last(conf, save, tmp_path):
    save(PLAIN)
    (tmp_path / "policy.d").mkdir()
    (tmp_path / "policy.d" / "more.yaml").write_bytes('"servers:stop": "@"\r\n'.encode("utf-16"))
    assert allowed(auth.Policy(conf, DEFAULTS), "member") == ["servers:stop", "servers:show"]
