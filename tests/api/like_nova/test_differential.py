"""The parts of tools/nova-differential that need no Nova."""

import random
import re
from pathlib import Path

import pytest

from conformance.nova.differential.allowed import ALLOWED, row_for
from conformance.nova.differential.comparison import Comparison
from conformance.nova.differential.exchange import ABSENT, Reply, Request, differences
from conformance.nova.differential.side import Side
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


def test_another_order_is_allowed_only_where_case_explains_it():
    def row(*names):
        flavors = [{"id": name} for name in names]
        replies = (Reply(200, {"flavors": listed}) for listed in (flavors, flavors[::-1]))
        (difference,) = differences(Request("GET", "/flavors"), *replies)
        return difference.place, row_for(difference)

    assert row("a", "B") == ("order of flavors", "Lists")
    assert row("a", "b") == ("order of flavors", None)


def test_only_the_documented_refusal_is_allowed():
    def row(action, message):
        request = Request("POST", "/servers/<server>/action", {action: None})
        (difference,) = differences(request, Reply(202, None), Reply(400, None, message))
        return row_for(difference)

    assert row("migrate", "No valid host was found.") == "No valid host"
    assert row("migrate", "Another reason.") is row("unshelve", "No valid host was found.") is None


@pytest.mark.parametrize(
    ("nova", "ours", "is_mutated"),
    [
        (Reply(500, None), Reply(500, None), True),
        (
            Reply(400, None, "Invalid input for field/attribute host. Value: a b. It does not match"),
            Reply(500, None),
            True,
        ),
        (Reply(409, None), Reply(400, None, "Invalid input for field/attribute name"), False),
        (Reply(202, None), Reply(400, None, "Invalid input for field/attribute name"), True),
        (Reply(202, None, location="<url>/v2.1/images/<id>"), Reply(202, None), True),
    ],
)
def test_no_entry_hides_a_crash_a_wrong_refusal_or_a_missing_header(nova, ours, is_mutated):
    (difference,) = differences(Request("POST", "/servers", is_mutated=is_mutated), nova, ours)
    assert row_for(difference) is None


def test_a_comparison_fails_only_if_the_sides_differ(start_cloud, capsys):
    """Each side has its own users, and so its own keypairs, in one cloud."""
    cloud = start_cloud("--hosts", 2)

    def failures(first, second):
        comparison = Comparison(first, second)
        comparison.run(SUBJECTS["keypairs"], random.Random(1), 40)
        assert comparison.outcomes["accepted by both"] > 0
        return comparison.failures

    first, second = (Side(cloud.admin, cloud.admin.image_id) for _ in range(2))
    assert failures(first, second) == 0
    # Its replies now name a user that the first side's do not.
    second.users["member"] = cloud.new_user()
    assert failures(first, second) > 0
    assert "keypair.user_id: NOT ALLOWED" in capsys.readouterr().out


@pytest.mark.parametrize("name", SUBJECTS)
def test_a_seed_fixes_the_requests(name):
    def requests(seed):
        rng = random.Random(seed)
        return [SUBJECTS[name].draw(rng) for _ in range(30)]

    assert requests(1) == requests(1) != requests(2)
