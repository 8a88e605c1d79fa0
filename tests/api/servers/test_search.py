"""A user's regular expression on a large table: the database narrows it truly, and nothing stalls."""

import contextlib
import random

import msgspec
import pytest
import sqlalchemy as sa

from wharfinger.api import list_filters
from wharfinger.apidb.paging import Page, SortKey, read_page
from wharfinger.common.db import schema
from wharfinger.common.db.database import Database
from wharfinger.common.db.rows import Records
from wharfinger.common.http.errors import HttpError

THINGS = schema.table(
    "things",
    schema.new_metadata(),
    schema.required("id", sa.Integer, primary_key=True),
    schema.required("name", schema.NAME),
)
# It has too many states for RE2's fast way of matching.
COSTLY = "[ab]*a[ab]{200}[ab]*b[ab]{200}(c|d)"


class Thing(msgspec.Struct):
    id: int
    name: str


@pytest.fixture(params=["sqlite", pytest.param("mariadb", marks=pytest.mark.real)])
def find_among(request, tmp_path):
    """Stores names, and gives a function that searches them."""
    url = f"sqlite:///{tmp_path}/db" if request.param == "sqlite" else request.getfixturevalue("mariadb")()
    with contextlib.closing(Database(url)) as database:

        def find(text):
            criteria, page = (
                list_filters.Pattern(text).criteria(THINGS.c.name),
                Page(order=[SortKey(THINGS.c.id)], limit=1000),
            )
            found = database.read(lambda connection: read_page(connection, Records(THINGS, Thing), criteria, page))
            return [thing.name for thing in found]

        def store(names):
            THINGS.create(database.engine)
            rows = [{"name": name} for name in names]
            database.write(lambda connection: connection.execute(THINGS.insert(), rows))
            return find

        yield store


def test_the_databases_narrowing_loses_no_match(find_among):
    rng = random.Random(1)
    signs = [*"aAb1.-_ %é🐳", *"^$*+?|()[]\\", "\\.", "\\-", ".*", ".+", "{0}", "\\d", "ab", "a", "b"]
    texts = ["".join(rng.choices(signs, k=rng.randint(1, 5))) for _ in range(600)]
    names = [*texts[:300], *("".join(rng.choices(signs[:11], k=6)) for _ in range(300))]
    find, narrowed = find_among(names), 0
    for text in (text for text in texts if "\\1" not in text):
        pattern = list_filters.Pattern(text)
        expected = list(filter(pattern.is_in, names))
        assert find(text) == expected, text
        narrowed += bool(expected and pattern.hints(THINGS.c.name))
    assert narrowed > 100


def test_a_costly_pattern_is_stopped(find_among, monkeypatch):
    rng = random.Random(1)
    find = find_among("".join(rng.choices("ab", k=255)) for _ in range(3000))
    monkeypatch.setattr(list_filters, "SEARCH_SECONDS", 0.05)
    with pytest.raises(HttpError, match="took longer than the limit"):
        find(COSTLY)


@pytest.mark.slow
def test_usual_patterns_look_at_few_of_200_000_names(find_among, monkeypatch):
    find, looked_at = find_among(f"web-{number}.example.com" for number in range(200_000)), []
    is_in = list_filters.Pattern.is_in
    monkeypatch.setattr(list_filters.Pattern, "is_in", lambda self, name: looked_at.append(name) or is_in(self, name))
    for text, most in {
        r"^web-123456\.example\.com$": 1,
        "WEB-123456.*com": 1,
        "123456": 0,
    }.items():
        looked_at.clear()
        assert find(text) == ["web-123456.example.com"]
        assert len(looked_at) <= most
