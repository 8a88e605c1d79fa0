import json

import pytest
from oslo_policy.policy import RuleDefault

from wharfinger.common.config import loading
from wharfinger.common.errors import SetupError
from wharfinger.common.http import auth
from wharfinger.common.http.policy import Policy
from wharfinger.placement.api import app as placement_app
from wharfinger.placement.api.policies import Decisions

DEFAULTS = [RuleDefault(f"servers:{name}", "role:member") for name in ("list", "stop", "show")]
PLAIN = '# Für uns\n"servers:list": "role:prüfer or role:admin"\n"servers:stop": "!"\n'


@pytest.fixture
def conf(tmp_path):
    (tmp_path / "conf").write_text("[oslo_policy]\npolicy_file = ours.yaml\n")
    return loading.load("test", [f"--config-file={tmp_path / 'conf'}"], auth.register)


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
    policy = Policy(conf, DEFAULTS)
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
        (PLAIN.encode("latin-1"), "ours.yaml, line 1: the text is not UTF-8"),
        (PLAIN.encode("utf-16"), "ours.yaml, line 1: the text is not UTF-8"),
        ('"servers:stop": "!"'.encode("utf-16-le"), "ours.yaml, line 1: the text is not UTF-8"),
    ],
)
def test_a_mistake_stops_the_start(conf, save, content, complaint):
    if content:
        save(content)
    with pytest.raises(SetupError, match=complaint):
        Policy(conf, DEFAULTS)


def test_a_rule_that_nothing_uses_or_defines_is_named(conf, save):
    save('"servers:stpo": "!"\n"ours": "role:a"\n"servers:list": "rule:ours or (rule:theirs)"')
    assert list(Policy(conf, DEFAULTS).warnings()) == [
        "The policy rule servers:stpo is not used by this API. Did you mean servers:stop?",
        "The policy refers to rule:theirs, which is not defined.",
    ]


def test_a_file_that_is_broken_or_removed_later_opens_nothing(conf, save, tmp_path, caplog):
    save(PLAIN)
    policy = Policy(conf, DEFAULTS)
    save(PLAIN + '"half a li')
    assert allowed(policy, "member") == ["servers:show"]
    (tmp_path / "ours.yaml").unlink()
    assert allowed(policy, "member") == ["servers:show"]
    assert caplog.text.count("The previous rules stay in force.") == 2
    save("# Nothing.\n")
    assert len(allowed(policy, "member")) == 3


def test_files_in_a_policy_folder_come_last(conf, save, tmp_path):
    save(PLAIN)
    (tmp_path / "policy.d").mkdir()
    (tmp_path / "policy.d" / "more.yaml").write_bytes('"servers:stop": "@"\r\n'.encode("utf-8-sig"))
    assert allowed(Policy(conf, DEFAULTS), "member") == ["servers:stop", "servers:show"]


def test_a_policy_folder_is_followed_and_opens_nothing_if_it_disappears(conf, save, tmp_path):
    save("")
    policy, folder = Policy(conf, DEFAULTS), tmp_path / "policy.d"
    folder.mkdir()
    (folder / "a.yaml").write_text('"servers:stop": "!"')
    (folder / "b.yaml").write_text('"servers:list": "!"')
    assert allowed(policy, "member") == ["servers:show"]
    (folder / "b.yaml").unlink()
    assert allowed(policy, "member") == ["servers:list", "servers:show"]
    folder.rename(tmp_path / "elsewhere")
    assert allowed(policy, "member") == ["servers:list", "servers:show"]


def test_a_rule_of_novas_is_not_taken_for_a_misspelling(conf, save):
    save('"compute:servers:resize:cross_cell": "@"\n"compute:servers:resize:cros_cell": "@"')
    warnings = list(Policy(conf, [RuleDefault("compute:servers:resize", "!")]).warnings())
    assert warnings == [
        "The policy rule compute:servers:resize:cros_cell is not used by this API.",
        "The policy rule compute:servers:resize:cross_cell is one of Nova's, and is not used by this API.",
    ]


def placement(folder, options=""):
    (folder / "conf").write_text(options)
    return Decisions(loading.load("test", [f"--config-file={folder / 'conf'}"], placement_app.register))


def may_reshape(decisions, role):
    return decisions.allows(auth.Caller(user_id="u", project_id="p", roles=(role,)), "reshaper:reshape", "p")


def test_placement_reads_only_its_own_files(tmp_path, caplog):
    (tmp_path / "policy.yaml").write_text('"service_api": "role:member"')
    (tmp_path / "policy.d").mkdir()
    (tmp_path / "policy.d" / "broken.yaml").write_text('"half a li')
    assert not may_reshape(placement(tmp_path), "member")
    assert "sets service_api for the Compute API only" in caplog.text
    (tmp_path / "placement-policy.yaml").write_text('"service_api": "role:reader"')
    assert may_reshape(placement(tmp_path), "reader")


@pytest.mark.parametrize("name", ["policy.yaml", "policy.d/more.yaml"])
@pytest.mark.parametrize("rule", ["placement:reshaper:reshape", "admin_or_service_api"])
def test_placement_refuses_to_start_without_rules_that_are_meant_for_it(tmp_path, name, rule):
    (tmp_path / "policy.d").mkdir()
    (tmp_path / name).write_text(f'"{rule}": "!"')
    with pytest.raises(SetupError, match=f"{rule}. Move them to {tmp_path}/placement-{name}"):
        placement(tmp_path)


def test_placement_reads_the_common_file_if_told_to(tmp_path):
    (tmp_path / "policy.yaml").write_text('"placement:reshaper:reshape": "role:member"')
    assert may_reshape(placement(tmp_path, "[oslo_policy]\npolicy_file = policy.yaml"), "member")
