"""The example files and the references agree with the daemons."""

import re
import subprocess
import sys

import pytest

from harness.machine import environment, run_script
from tests.daemons.helpers import ROOT
from wharfinger.cli.check.serving import default_rules
from wharfinger.common.config import loading, options
from wharfinger.common.http.policy import read_rules


@pytest.mark.process
def test_each_example_is_accepted_and_the_references_are_fresh():
    """The tool configures each daemon from its example."""
    command = [sys.executable, "-P", ROOT / "tools" / "write-references", "--check"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(), timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.process
@pytest.mark.parametrize("tool", ["write-constraints", "write-foreign-names"])
def test_the_installed_libraries_are_pinned_and_their_options_recorded(tool):
    command = [sys.executable, "-P", ROOT / "tools" / tool, "--check"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(), timeout=300)
    assert done.returncode == 0, done.stderr


def test_any_section_may_stand_in_a_file_that_all_daemons_read(tmp_path):
    sections = set(re.findall(r"^## \[(\w+)\]", (ROOT / "docs/reference/options.md").read_text(), re.MULTILINE))
    (tmp_path / "empty.conf").touch()
    common = set(loading.load("test", [f"--config-file={tmp_path / 'empty.conf'}"]))
    assert len(sections) > 20
    assert sections - common - options.KNOWN_SECTIONS == {"DEFAULT"}


@pytest.mark.parametrize("kind", ["api", "placement"])
def test_each_line_of_a_policy_reference_works_without_its_comment_sign(tmp_path, kind):
    text = (ROOT / "etc" / f"{kind}-policy.yaml").read_text()
    (tmp_path / "policy.yaml").write_text(text.replace('\n#"', '\n"'))
    rules, defaults = read_rules(tmp_path / "policy.yaml"), {rule.name for rule in default_rules(kind)}
    assert len(rules.keys() & defaults) > 30


@pytest.mark.process
@pytest.mark.parametrize(
    ("kind", "namespace", "example"),
    [
        (
            "api",
            "wharfinger",
            "# Choose the destination of a cold migration.\n# POST  /servers/{server_id}/action (migrate)\n"
            '#"os_compute_api:os-migrate-server:migrate:host": "rule:context_is_admin"\n',
        ),
        (
            "placement",
            "wharfinger-placement",
            "# List traits.\n# GET  /traits\n# Intended scope(s): project\n"
            '#"placement:traits:list": "rule:admin_or_service_api"\n',
        ),
    ],
    ids=["api", "placement"],
)
def test_the_sample_generator_describes_every_rule_with_its_routes(kind, namespace, example):
    done = run_script("oslopolicy-sample-generator", "--namespace", namespace)
    assert example in done.stdout, done.stderr
    blocks = {match[1]: block for block in done.stdout.split("\n\n") if (match := re.search('^#"(.*?)"', block, re.M))}
    assert blocks.keys() == {rule.name for rule in default_rules(kind)}
    for name, block in blocks.items():
        assert re.match(r"# [A-Z][a-z, -]", block), name
        # Only the base rules, which other rules refer to, have no prefix.
        assert bool(re.search(r"^# (GET|POST|PUT|DELETE)  /", block, re.M)) == (":" in name), name
