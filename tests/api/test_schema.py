"""Request bodies and queries as classes: their values and their error messages."""

import pytest
from msgspec import UNSET

from wharfinger.api.validation.checks import Integer, Invalid, Nullable, Text, anything
from wharfinger.api.validation.schema import Field, Object, Query, wrapped
from wharfinger.api.versions import between, since
from wharfinger.common.http.microversion import Version


class Named(Object):
    name = Field(Text(1, 2), name="os:name", required=True).changed("2.5", Text(1, 4))


class Thing(Named):
    size = Field(Integer(), default=7)
    note = Field(Nullable(Text()), default=UNSET)
    tag = Field(Text(), between("2.2", "2.3"), between("2.6", "2.7"), required=since("2.7"))


def problem(check, value, minor):
    with pytest.raises(Invalid) as raised:
        check(value, Version(2, minor))
    return ".".join(raised.value.path), raised.value.problem


def test_a_field_that_is_left_out_differs_from_a_null():
    left_out, given = (Thing({"os:name": "a", **more}, Version(2, 1)) for more in ({}, {"size": "3", "note": None}))
    assert (left_out.name, left_out.size, left_out.note, left_out.tag) == ("a", 7, UNSET, None)
    assert (given.size, given.note) == (3, None)
    assert given.as_dict() == {"os:name": "a", "size": 3, "note": None}


def test_a_field_follows_the_microversion():
    assert problem(Thing, {"os:name": "abc"}, 4) == ("os:name", "must have from 1 to 2 characters")
    assert Thing({"os:name": "abc"}, Version(2, 6)).name == "abc"
    assert problem(Thing, {"os:name": "a"}, 7) == ("tag", "is required")
    assert problem(Thing, {"tag": "t"}, 4) == ("tag", "needs microversion 2.6 or later")
    assert problem(Thing, {"tag": "t"}, 8) == ("tag", "was removed after microversion 2.7")
    assert problem(wrapped("thing", Thing), {"thing": {"name": "a"}}, 1) == ("thing.name", "is not a known field")


def test_a_name_that_the_user_chose_hides_no_attribute():
    class Open(Named, others=anything):
        pass

    given = {"os:name": "a", "name": 1, "as_dict": 2, "?name": 3}
    body = Open(given, Version(2, 1))
    assert (body.name, body.as_dict()) == ("a", given)


def test_a_query_is_strict_only_in_its_microversions():
    class Search(Query, strict=since("2.5"), once=["limit"]):
        limit = Field(Integer())
        key = Field(Text(), many=True)

    query = Search({"limit": ["1", "2"], "other": "x"}, Version(2, 4))
    assert (query.limit, query.key) == (2, ())
    assert Search({"key": ["a", "b"]}, Version(2, 5)).key == ["a", "b"]
    assert problem(Search, {"limit": ["1", "2"]}, 5) == ("limit", "must be given only once")
    assert problem(Search, {"other": "x"}, 5) == ("other", "is not a known field")
