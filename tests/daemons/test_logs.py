"""What a daemon writes to the journal."""

import json
import os
import subprocess
import sys

import pytest

from harness.machine import environment
from wharfinger.common.config import loading
from wharfinger.common.log_masking import Masker

LOGGING = """
import logging, sys
from wharfinger.common import logs
from wharfinger.common.config import loading
logs.setup(loading.load("test", sys.argv[1:]))
log = logging.getLogger("wharfinger.test")
log.debug("quiet")
log.info("a name with\\n<0>a priority of its own")
log.warning("%s and %s", "hunter2hunter2")
try:
    raise OSError("refused for hunter2hunter2")
except OSError:
    log.exception("failed")
"""


@pytest.fixture
def arguments(tmp_path):
    (tmp_path / "conf").write_text("[DEFAULT]\ndebug = true\n[database]\nconnection = mysql://u:hunter2hunter2@h/d\n")
    return [f"--config-file={tmp_path / 'conf'}"]


def logged(path, arguments, journal):
    with path.open("w") as output:
        status = os.stat(journal)
        env = environment(JOURNAL_STREAM=f"{status.st_dev}:{status.st_ino}")
        subprocess.run([sys.executable, "-Pc", LOGGING, *arguments], stdout=output, stderr=output, env=env, check=True)
    assert "hunter2" not in path.read_text()
    return path.read_text().splitlines()


@pytest.mark.process
def test_in_the_journal_each_line_has_a_priority_and_no_time(tmp_path, arguments):
    lines = logged(tmp_path / "log", arguments, journal=tmp_path / "log")
    assert lines[:5] == [
        "<7>wharfinger.test: quiet",
        "<6>wharfinger.test: a name with",
        "<6><0>a priority of its own",
        "<4>wharfinger.test: %s and %s",
        "<3>wharfinger.test: failed",
    ]
    assert all(line.startswith("<3>") for line in lines[5:])
    assert lines[-1] == "<3>OSError: refused for ***"


@pytest.mark.process
def test_a_child_that_inherits_the_variable_but_not_the_journal_logs_as_usual(tmp_path, arguments):
    assert " DEBUG wharfinger.test [-] quiet" in logged(tmp_path / "log", arguments, journal=tmp_path)[0]


@pytest.mark.process
def test_json_lines_are_masked_and_stay_json(tmp_path, arguments):
    lines = [*map(json.loads, logged(tmp_path / "log", [*arguments, "--use-json"], journal=tmp_path / "log"))]
    assert lines[-1]["error_summary"] == "OSError: refused for ***"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("denied: hunter2hunter2.", "denied: ***."),
        ("to rabbit://a:b1@one:5672,c:d%402@two/top failed", "to rabbit://a:***@one:5672,c:***@two/top failed"),
        ('{"adminPass": "a \\" b", "name": "vm"}', '{"adminPass": ***, "name": "vm"}'),
        ("Spec(user_data='IyEv', name='vm')", "Spec(user_data=***, name='vm')"),
        ("{'auth_password': 'chap'}", "{'auth_password': ***}"),
        ("X-Auth-Token: abc123 sent", "X-Auth-Token: *** sent"),
        ("Could not find gAAAAABlong-token_of_keystones", "Could not find ***"),
        ("The token has expired at http://host:5000/v3", "The token has expired at http://host:5000/v3"),
    ],
)
def test_a_secret_that_a_library_quotes_is_masked(arguments, text, masked):
    assert Masker([loading.load("test", arguments)]).mask(text) == masked
