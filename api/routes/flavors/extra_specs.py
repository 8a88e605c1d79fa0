"""Flavors' extra specs. Specs that affect a server's resources or scheduling are validated at every microversion."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import os_resource_classes
import os_traits
from oslo_utils import specs_matcher

from wharfinger.api.call import Call
from wharfinger.api.routes.flavors.flavors import change_flavor
from wharfinger.api.routing import Document, Route
from wharfinger.api.server_inputs import visible_flavor
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Invalid, MapOf
from wharfinger.api.validation.schema import wrapped
from wharfinger.api.versions import since
from wharfinger.apidb.catalog.flavors import FlavorRecord
from wharfinger.common.availability import Holder
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.microversion import Version
from wharfinger.common.model import LARGEST_AMOUNT
from wharfinger.common.properties import EXTRA_SPECS, table_name

MAX_SPECS = 256
CUSTOM_NAME = re.compile(r"CUSTOM_[A-Z0-9_]+")
# The specs whose keys are all in the table. Resources and traits have too many, and are checked separately.
LISTED_SPECS = {name: row for name, row in EXTRA_SPECS.items() if not name.startswith("resources")}
LISTED_SCOPES = tuple({f"{name.partition(':')[0]}:" for name in LISTED_SPECS if ":" in name})


def _value(value: Any, version: Version) -> Any:
    field_types.TEXT(str(value) if type(value) in (int, float) else value, version)
    return value


def _check_scheduling_specs(specs: dict[str, Any]) -> dict[str, Any]:
    for key, value in specs.items():
        scope, _, name = key.partition(":")
        if re.fullmatch(r"resources[\w-]*", scope) and key != scope:
            if not (name in os_resource_classes.STANDARDS or CUSTOM_NAME.fullmatch(name)):
                raise Invalid("must name a standard resource class, or one like CUSTOM_NAME", key)
            if not (re.fullmatch(r"[0-9]{1,10}", str(value)) and int(value) <= LARGEST_AMOUNT):
                raise Invalid(f"must be a whole number from 0 to {LARGEST_AMOUNT}", key)
        elif re.fullmatch(r"traits?[\w-]*", scope) and key != scope:
            if scope == "traits" or not (CUSTOM_NAME.fullmatch(name) or name in os_traits.get_traits()):
                raise Invalid("must be trait: and then a standard trait, or one like CUSTOM_NAME", key)
            if value not in ("required", "forbidden"):
                raise Invalid("must be required or forbidden", key)
        elif scope in ("capabilities", "aggregate_instance_extra_specs") and key != scope:
            if not name:
                raise Invalid("must name a host's capability, or a key of an aggregate's metadata", key)
            if not _can_match(str(value)):
                raise Invalid("must be a plain value, or an operator and what it takes, such as >= 4", key)
    return specs


def _can_match(spec: str) -> bool:
    """Whether the spec is well formed. The test value suits its operator, so an error can only come from the spec."""
    try:
        specs_matcher.match("[]" if spec.lstrip().startswith("<all-in>") else "0", spec)
    except (SyntaxError, TypeError, ValueError):
        return False
    return True


def check_listed(specs: Mapping[str, Any]) -> None:
    """Refuse a misspelt spec, which would be ignored. One that asks for unsupported hardware may be stored."""
    for key, value in specs.items():
        if row := LISTED_SPECS.get(table_name(key)):
            if not row.type.is_usual(str(value)):
                raise Invalid(f"must {row.type.must}", key)
        elif key.startswith(LISTED_SCOPES):
            hint = "".join(f", but {near} is" for near in difflib.get_close_matches(key, LISTED_SPECS, 1, 0.8))
            raise Invalid(f"is not a known extra spec{hint}", key)


@dataclass(frozen=True)
class Specs:
    check: MapOf[Any]

    def __call__(self, value: Any, version: Version) -> Mapping[str, object]:
        specs = _check_scheduling_specs(field_types.check_availability(self.check(value, version), Holder.FLAVOR))
        if since("2.86").covers(version):
            check_listed(specs)
        return specs


CREATE = wrapped("extra_specs", Specs(MapOf(field_types.KEY, _value, MAX_SPECS)))
UPDATE = Specs(MapOf(field_types.KEY, _value, maximum=1, minimum=1))


def _set(call: Call, specs: Mapping[str, object]) -> None:
    def merge(flavor: FlavorRecord) -> FlavorRecord:
        merged = flavor.extra_specs | {key: str(value) for key, value in specs.items()}
        if len(merged) > MAX_SPECS:
            raise HttpError(400, f"A flavor can have at most {MAX_SPECS} extra specs.")
        return msgspec.structs.replace(flavor, extra_specs=merged)

    change_flavor(call, merge)


def _existing_key(call: Call, flavor: FlavorRecord) -> str:
    if (key := call.path["key"]) not in flavor.extra_specs:
        raise HttpError(404, f"Flavor {flavor.id} has no extra specs with key {key}.")
    return key


def index(call: Call) -> Document:
    return {"extra_specs": visible_flavor(call, call.path["flavor_id"]).extra_specs}


def create(call: Call, specs: Mapping[str, object]) -> Document:
    _set(call, specs)
    return {"extra_specs": specs}


def show(call: Call) -> Document:
    flavor = visible_flavor(call, call.path["flavor_id"])
    key = _existing_key(call, flavor)
    return {key: flavor.extra_specs[key]}


def update(call: Call, specs: Mapping[str, object]) -> Document:
    if call.path["key"] not in specs:
        raise HttpError(400, "The key in the body must be the one in the URL.")
    _set(call, specs)
    return specs


def delete(call: Call) -> None:
    def remove(flavor: FlavorRecord) -> FlavorRecord:
        kept = dict(flavor.extra_specs)
        del kept[_existing_key(call, flavor)]
        return msgspec.structs.replace(flavor, extra_specs=kept)

    change_flavor(call, remove)


PATH = "/flavors/{flavor_id}/os-extra_specs"
RULE = "os_compute_api:os-flavor-extra-specs"
ROUTES = [
    Route("GET", PATH, index, rule=f"{RULE}:index"),
    Route("POST", PATH, create, rule=f"{RULE}:create", body=CREATE),
    Route("GET", PATH + "/{key}", show, rule=f"{RULE}:show"),
    Route("PUT", PATH + "/{key}", update, rule=f"{RULE}:update", body=UPDATE),
    Route("DELETE", PATH + "/{key}", delete, rule=f"{RULE}:delete"),
]
