"""Converts a subunit stream on standard input to a JSON object of outcomes. This runs in Tempest's environment."""

import json
import re
import sys
from typing import Any

import subunit
import testtools


def main() -> None:
    outcomes = {}

    def record(test: dict[str, Any]) -> None:
        # `name[tags]` becomes `name`, and `setUpClass (name)` becomes `setUpClass:name`.
        name = re.sub(r"\[.*|[()]", "", test["id"]).replace(" ", ":")
        outcomes[name] = {"success": "pass", "skip": "skip"}.get(test["status"], "fail")

    result = testtools.StreamToDict(record)
    result.startTestRun()
    subunit.ByteStreamToStreamResult(sys.stdin.buffer, "other").run(result)
    result.stopTestRun()
    json.dump(outcomes, sys.stdout)


if __name__ == "__main__":
    main()
