"""Rules for the use of locks in SQL. `tests/distributed/test_galera.py` shows why they are needed."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PACKAGES = ("api", "apidb", "cell", "cli", "common", "conductor", "placement", "scheduler")


def locks_that_change_nothing(source):
    calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    return [
        call.lineno
        for call in calls
        if (method := getattr(call.func, "attr", None)) == "with_for_update"
        or (
            method == "values"
            and any(re.search(rf"^\w+\.c\.{item.arg}$", ast.unparse(item.value)) for item in call.keywords)
        )
    ]


@pytest.mark.parametrize("source", ["t.update().values(n=t.c.n)", "t.select().with_for_update()"])
def test_such_a_lock_is_recognised(source):
    assert locks_that_change_nothing(source)


def test_every_lock_changes_its_row():
    sources = {path: path.read_text() for package in PACKAGES for path in (ROOT / package).rglob("*.py")}
    found = [f"{path}:{line}" for path, source in sources.items() for line in locks_that_change_nothing(source)]
    assert not found, "These hold on one Galera node only. Use `lock_rows`."
