"""Runs the gabbi files of the installed Placement, each on a new server. This runs in Placement's environment.

The arguments are the server's command as a JSON list, a free port, and patterns of file names.
"""

import fnmatch
import json
import os
import re
import sys
import time
import unittest
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import httpx
from gabbi import handlers, suitemaker, utils

from conformance.placement import gabbi_fixtures
from conformance.placement.server_process import ADDRESS, SetupError, empty_server

# These fixtures create no data. Each needs the server to be configured with a profile.
PROFILES = {
    "SecureRBACPolicyFixture": "secure-rbac",
    "LegacyRBACPolicyFixture": "legacy-rbac",
    "OpenPolicyFixture": "open-policy",
    "CORSFixture": "cors",
}
# An HTTP client cannot send this request. Placement runs the test without a socket.
SKIPPED = {("basic-http.yaml", "bad content length not int")}


def run_file(path: Path, server: Sequence[str], port: int) -> Counter[str]:
    """Print the file's result, and return the numbers of tests that passed, failed and were skipped."""
    document = utils.load_yaml(yaml_file=str(path))
    (fixture,) = document["fixtures"]
    profile = PROFILES.get(fixture, "default")
    tests = [test for test in document["tests"] if (path.name, test["name"]) not in SKIPPED]
    try:
        # Fixtures pass IDs to the tests in environment variables, which must not reach the next file.
        with mock.patch.dict(os.environ), empty_server(server, port, profile) as url:
            if fixture not in PROFILES:
                gabbi_fixtures.create_data(fixture, url)
            passed, failures = _run_tests(path, document | {"tests": tests}, port)
    except (SetupError, OSError, httpx.HTTPError) as error:
        passed, failures = 0, [f"setup: {error}"]
    print(f"{passed:4}/{len(tests):<4} {path.name} [{profile}]", flush=True)
    for failure in failures:
        print(f"          FAIL {failure}", flush=True)
    return Counter(passed=passed, failed=len(tests) - passed, skipped=len(document["tests"]) - len(tests))


def _run_tests(path: Path, document: dict[str, Any], port: int) -> tuple[int, list[str]]:
    """Return the number of tests that passed, and a message for each of the others."""
    # The server has no TLS, and loading the CA bundle for each test is slow.
    document.setdefault("defaults", {})["cert_validate"] = False
    suite = suitemaker.test_suite_from_dict(
        loader=unittest.defaultTestLoader,
        test_base_name=path.stem,
        suite_dict=document,
        test_directory=str(path.parent),
        host=ADDRESS,
        port=port,
        fixture_module=None,
        intercept=None,
        handlers=[handler() for handler in handlers.RESPONSE_HANDLERS],
    )
    passed, failures = 0, []
    for test in suite:
        result = unittest.TestResult()
        test.run(result)
        test.http.client.close()
        if problems := result.errors + result.failures + result.skipped:
            without_frames = re.split(r"\n(?=\S)", problems[0][1], maxsplit=1)[-1]
            failures.append(f"{test.test_data['name']}: {' '.join(without_frames.split())[:400]}")
        else:
            passed += 1
    return passed, failures


def main(server: str, port: str, *patterns: str) -> int:
    paths = sorted(gabbi_fixtures.YAML_FOLDER.glob("*.yaml"))
    paths = [path for path in paths if any(fnmatch.fnmatch(path.name, pattern) for pattern in patterns)]
    if not paths:
        sys.exit(f"No file in {gabbi_fixtures.YAML_FOLDER} matches {' or '.join(patterns)}.")
    gabbi_fixtures.export_common_variables()
    began, total = time.monotonic(), Counter[str]()
    for path in paths:
        total.update(run_file(path, json.loads(server), int(port)))
    counts = ", ".join(f"{total[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped"))
    print(f"{counts} in {time.monotonic() - began:.0f} s")
    return 0 if total["passed"] and not total["failed"] else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
