"""docs/reference/compatibility.md against the tables of routes, and against the installed Nova's."""

import re
from collections import defaultdict
from pathlib import Path

import pytest

from conformance.nova.installed import load_schemas
from tests.api.reply_checker import shape
from wharfinger.api.routes import table, unsupported
from wharfinger.api.versions import SERVED
from wharfinger.common.http.microversion import Version, span

PAGE = Path(__file__).parents[2] / "docs/reference/compatibility.md"
VERSION_DOCUMENTS = {("GET", "/", None), ("GET", "/versions/{}", None)}


def versions_in(versions):
    return [version for minor in range(200) if SERVED.covers(version := Version(2, minor)) and versions.covers(version)]


def on_the_page():
    """For each method, path and action, the answer at each microversion that has it."""
    answers = defaultdict(dict)
    section = PAGE.read_text().partition("## Routes\n")[2]
    for path, requests, when, answer in re.findall(
        r"^\| `(/.*?)` \| (.*?) \| (.*?) \| (\w+) \|$", section, re.MULTILINE
    ):
        ends = {"from": "0.0", "until": "999.0"} | dict(re.findall(r"(from|until) (\S+)", when))
        for request in requests.split(", "):
            method, action = ("POST", request.strip("`")) if "`" in request else (request, None)
            key = method, re.sub(r"[A-Z]+", "{}", path), action
            answers[key] |= dict.fromkeys(versions_in(span(*ends.values())), answer)
    return answers


def test_the_page_says_how_each_route_is_answered_at_each_microversion():
    answers = defaultdict(dict)
    for route in (*table.ROUTES, *unsupported.ROUTES):
        known = answers[route.method, re.sub(r"{\w+}", "{}", route.path), route.action]
        new = dict.fromkeys(versions_in(route.versions), "served" if route.is_served else str(route.status))
        assert not known.keys() & new.keys(), route
        known |= new
    assert {key: said for key, said in on_the_page().items() if key not in VERSION_DOCUMENTS} == answers


@pytest.mark.real
@pytest.mark.slow
def test_the_page_names_every_route_and_action_of_nova_and_no_other():
    novas = {(entry["method"], shape(entry["path"]), entry["action"]) for entry in load_schemas()}
    assert {(method, shape(path), action) for method, path, action in on_the_page()} == novas
