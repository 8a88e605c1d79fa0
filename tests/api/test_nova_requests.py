"""Our tables of fields against Nova's schemas of bodies and queries, as Nova's own validator reads them.

At each microversion, what Nova accepts we accept or refuse as unsupported, and what it rejects we reject. The tables
below have every exception.
"""

import collections
import json
import re
from typing import NamedTuple

import pytest

from conformance.nova.installed import ask_nova, load_schemas
from tests.api.examples import field_names
from tests.api.reply_checker import shape
from tests.api.schema_probes import ID, MISSING, VALUES, Prober
from wharfinger.api.errors import NotSupported
from wharfinger.api.routes.table import ROUTES
from wharfinger.api.validation.checks import Invalid
from wharfinger.api.versions import SERVED
from wharfinger.common.http.microversion import Version, span

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.timeout(900)]

VERSIONS = [Version(2, minor) for minor in range(SERVED.first.minor, SERVED.last.minor + 1)]
PROBER = Prober(
    {"networks{}": {"uuid": ID}, "block_device_mapping_v2{}": {"source_type": "volume"}, "binary": "nova-compute"}
)


def any_value(value):
    return True


def text(value):
    return isinstance(value, str)


def empty(value):
    return value in (None, "", [], {})


def left_out(value):
    return value in (MISSING, {}) or (isinstance(value, list) and {} in value)


def huge(value):
    return len(str(value)) > 255 or str(value) in (str(2**31 - 1), str(2**31))


def padded(value):
    return text(value) and (value != value.strip() or not value.isprintable() or not value)


class Difference(NamedTuple):
    # Of the last steps of a field's place, or of `?` and a query parameter.
    places: str
    values: object
    reason: str


STRICTER = [
    Difference(r".*", huge, "It is past a stated limit."),
    Difference(
        r"\??user_id|\?tenant_id|key_name|(unshelve\.|pinned_)availability_zone|unshelve\.host|binary",
        padded,
        "Nothing has such a name.",
    ),
    Difference(
        r"flavorRef|networks\.0\.uuid|same_host|block_device_mapping_v2\.0\.uuid",
        text,
        "Nothing has such an ID.",
    ),
    Difference(r"networks\.0\.uuid|security_groups(\.0)?", left_out, "It would name nothing."),
    Difference(
        r"scheduler_hints\.group", lambda value: isinstance(value, list) and len(value) > 1, "A server has one group."
    ),
    Difference(r"scheduler_hints\.query(\.\w+)?", any_value, "Nova's scheduler fails on what is not a query."),
    Difference(r"cache", lambda value: isinstance(value, list) and len(value) == 2, "Nova's handler refuses a repeat."),
    Difference(r"flavor\.id|rxtx_factor", lambda value: value in (1.5, "0"), "Nova's schema lets it slip."),
    Difference(r"user_data|personality\.0\.contents", text, "Nova drops what is not base64, and so corrupts the data."),
    Difference(
        r"\?(is_public|min(Ram|Disk)|hidden|start|end|(launched|terminated|created)_at|(auto_disk_)?config(_drive)?"
        r"|sort_dir|all_tenants|(soft_)?deleted|launch_index|power_state|progress|status|locked)",
        any_value,
        "Nova's schema takes any text. Its handler then refuses what it cannot read, or guesses.",
    ),
    Difference(r"security_group_rule\.(cidr|ip_protocol|(from|to)_port)", any_value, "Nova's handler refuses it."),
    Difference(r"(add|remove)SecurityGroup\.name", padded, "Nova's handler refuses a blank name."),
    Difference(r"personality(\.0(\.path)?)?", any_value, "Nova's handler needs each file's path and contents."),
    Difference(r"networkId", lambda value: not text(value), "No network's ID is a number."),
    Difference(r"\?stranger", any_value, "2.102 promises this of every route, and Nova forgot a few."),
]
LOOSER = [
    Difference(
        r"trusted_image_certificates|tag|accessIPv[46]|block_device_mapping(_v2)?\.0\.\w+|scheduler_hints\.\w+",
        empty,
        "Clients send it empty, which asks for nothing.",
    ),
    Difference(r"host|\??hypervisor_hostname(_pattern)?", text, "A host may have any name."),
    Difference(r"scheduler_hints\.group(\.0)?", lambda value: text(value) or value == ["a"], "It may be a name."),
    Difference(r"device_name", text, "Guests choose their own."),
    Difference(r"\?[\w-]+", lambda value: value in ("", "("), "A filter is also plain text."),
    Difference(r"maintenance_mode", left_out, "The handler refuses an empty update."),
    Difference(
        r"volumeAttachment\.(device|tag|id|serverId)", any_value, "The handler refuses any but the present value."
    ),
    Difference(r"tags/\{tag\} ", any_value, "The route reads no body."),
]


class Case(NamedTuple):
    entry: dict
    routes: list
    probes: list


def can_be_sent(document, entry):
    if entry["kind"] == "query":
        lists = document.values() if isinstance(document, dict) else [None]
        return all(isinstance(values, list) and values and all(map(text, values)) for values in lists)
    return not entry["action"] or (isinstance(document, dict) and list(document) == [entry["action"]])


def cases():
    operations = collections.defaultdict(list)
    for entry in load_schemas("request", "query"):
        entry["span"] = span(entry["min"] or "0.0", entry["max"] or "999.0")
        if any(map(entry["span"].covers, VERSIONS)):
            operations[entry["method"], shape(entry["path"]), entry["action"], entry["kind"]].append(entry)
    built = [route for route in ROUTES if not isinstance(route.handler, NotSupported)]
    for (*operation, kind), entries in operations.items():
        if not (routes := [r for r in built if [r.method, shape(r.path), r.action] == operation]):
            continue
        # Each microversion is asked about the fields of all the others, and about those that only we have.
        plain = [probe for entry in entries for probe in PROBER.plain(entry["schema"])]
        ours = {name for route in routes for name in field_names(route.query if kind == "query" else route.body)}
        strangers = sorted(ours - {step for probe in plain for step in probe.place.split(".")} | {"stranger"})
        extras = [(name, [value] if kind == "query" else value) for name in strangers for value in ("1", ID)]
        seen = set()
        for entry in entries:
            probes = [*plain, *PROBER.odd(entry["schema"], extras, VALUES, seen)]
            unique = {json.dumps(probe.document): probe for probe in probes if can_be_sent(probe.document, entry)}
            yield Case(entry, routes, list(unique.values()))


def our_problem(route, kind, document, version):
    try:
        if kind == "query":
            route.query(document, version)
        elif route.body:
            route.body(document[route.action] if route.action else document, version)
    except Invalid as invalid:
        return invalid.problem
    return None


def differences(case, verdicts):
    kind = case.entry["kind"]
    for route in case.routes:
        for version in filter(route.versions.covers, filter(case.entry["span"].covers, VERSIONS)):
            for probe, accepted in zip(case.probes, verdicts, strict=True):
                problem = our_problem(route, kind, probe.document, version)
                if accepted != (problem is None) and "does not support" not in (problem or ""):
                    place = f"?{probe.place.removesuffix('.0')}" if kind == "query" else probe.place
                    yield f"{route.method} {route.path} {place}", probe.value, problem, version


def test_requests_are_accepted_and_rejected_as_by_nova():
    tried = list(cases())
    asked = [{"schema": case.entry["schema"], "documents": [probe.document for probe in case.probes]} for case in tried]
    verdicts = ask_nova("requests", asked)
    assert all(any(some) for case, some in zip(tried, verdicts, strict=True) if case.probes), "No probe fits a schema."
    print(f"{len(tried)} schemas, {sum(map(len, verdicts))} requests, of which Nova accepts {sum(map(sum, verdicts))}")

    used, unexplained = set(), {}
    for case, some in zip(tried, verdicts, strict=True):
        for place, value, problem, version in differences(case, some):
            rows = STRICTER if problem else LOOSER
            known = {row for row in rows if re.search(rf"[ ./:]({row.places})$", place) and row.values(value)}
            used |= known
            if not known:
                unexplained.setdefault(f"{place}: {problem or 'we accept it'}", f"{value!r:.60} at {version}")
    assert not unexplained, "\n".join(f"{what}, such as {example}" for what, example in unexplained.items())
    assert [row for row in (*STRICTER, *LOOSER) if row not in used] == []
