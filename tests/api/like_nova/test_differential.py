"""The parts of tools/nova-differential that need no Nova."""

import random
import re
from pathlib import Path

import pytest

from conformance.nova.differential.allowed import ALLOWED, row_for
from conformance.nova.differential.exchange import ABSENT, Reply, Request, differences
from conformance.nova.differential.subjects import SUBJECTS

PAGE = Path(__file__).parents[3] / "docs/reference/compatibility.md"


def test_each_allowed_difference_has_a_row_in_the_manual():
    rows = re.findall(r"^\| \[?([^|\]]+?)(?:\]\S+)? \|", PAGE.read_text(), re.MULTILINE)
    assert {entry.row for entry in ALLOWED} <= set(rows)


def test_a_difference_is_found_at_any_depth():
    nova = Reply(200, {"servers": [{"name": "a", "locked": False, "tags": []}]})
    ours = Reply(200, {"servers": [{"name": "a", "locked": 0}]})
    found = differences(Request("GET", "/servers"), nova, ours)
    assert [item[1:4] for item in found] == [("servers.locked", False, 0), ("servers.tags", [], ABSENT)]
    assert not any(map(row_for, found))


def test_only_the_documented_refusal_is_allowed():
    def row(action, message):
        request = Request("POST", "/servers/<server>/action", {action: None})
        (difference,) = differences(request, Reply(202, None), Reply(400, None, message))
        return row_for(difference)

    assert row("migrate", "No valid host was found.") == "No valid host"
    assert row("migrate", "Another reason.") is row("unshelve", "No valid host was found.") is None


@pytest.mark.parametrize("name", SUBJECTS)
def test_a_seed_fixes_the_requests(name):
    def requests(seed):
        rng = random.Random(seed)
        return [SUBJECTS[name].draw(rng) for _ in range(30)]

    assert requests(1) == requests(1) != requests(2)
