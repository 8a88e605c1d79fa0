"""Requests that feel out a JSON schema: a document that fits it, with one thing changed in each."""

import json
from typing import NamedTuple

ID = "7d9e3c1a-5b2f-4a68-9c0d-1e2f3a4b5c6d"
FORMATS = {
    "uuid": ID,
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "base64": "YQ==",
    "date-time": "2026-01-31T12:00:00Z",
}
TEXTS = [
    *FORMATS.values(),
    *("", " ", "a", "ab", "a b", " a", "a ", "a\tb", "a\nb", "é", "a.b", "a_b", "a:b", "a/b", "a,b", "a@b", "-a", "("),
    *("0", "1", "-1", "-2", "1.5", str(2**31), "true", "False", "yes", "Off", "None", "/dev/vdb", ID.upper()),
    *("x" * length for length in (60, 61, 63, 64, 255, 256)),
]
VALUES = [*TEXTS, None, True, False, 0, 1, -1, -2, 1.5, 2**31 - 1, 2**31, [], ["a"], [ID], {}, {"a": "b"}]
MISSING = "(missing)"


class Probe(NamedTuple):
    # Such as server.networks.0.uuid
    place: str
    value: object
    document: object


def _branches(schema):
    """The schema itself, merged with each of its alternatives."""
    choices = [choice for word in ("oneOf", "anyOf", "allOf") for choice in schema.get(word, ())]
    own = {word: value for word, value in schema.items() if word not in ("oneOf", "anyOf", "allOf")}
    return [branch for choice in choices for branch in _branches(own | choice)] or [own]


def _types(schema):
    given = schema.get("type", "object" if "properties" in schema else "string")
    return [given] if isinstance(given, str) else given


class Prober:
    """`usual` has a value for each field, by name, that the schema alone would not make sense of."""

    def __init__(self, usual):
        self._usual = usual

    def fitting(self, schema, name=""):
        schema = _branches(schema)[0]
        kinds = _types(schema)
        if "object" in kinds:
            fields = schema.get("properties", {})
            needed = {key: self.fitting(fields.get(key, {}), key) for key in schema.get("required", ())}
            return needed | self._usual.get(f"{name}{{}}", {})
        if "array" in kinds:
            return [self.fitting(schema.get("items") or schema.get("prefixItems", [{}])[0], name)]
        if name in self._usual:
            return self._usual[name]
        if "enum" in schema:
            return schema["enum"][0]
        return FORMATS.get(schema.get("format")) or {"null": None, "boolean": True}.get(kinds[0], "11")

    def spots(self, schema, place=(), embed=lambda value: value):
        """Each place in a document, its schema, and a function that makes a document with a value there."""
        name = next((step for step in reversed(place) if step != "0"), "")
        for branch in _branches(schema):
            yield place, branch, embed
            if "array" in _types(branch):
                items = branch.get("items") or branch.get("prefixItems", [{}])[0]
                yield from self.spots(items, (*place, "0"), lambda value: embed([value]))
            if "object" in _types(branch):
                rest = self.fitting(branch, name)
                free = dict(zip(["key"], branch.get("patternProperties", {}).values(), strict=False))
                for key, inner in (free | branch.get("properties", {})).items():
                    yield from self.spots(inner, (*place, key), lambda v, key=key, rest=rest: embed(rest | {key: v}))

    def plain(self, schema):
        """Each field with a value that fits, and with each word that it may have."""
        for place, branch, embed in self.spots(schema):
            name = next((step for step in reversed(place) if step != "0"), "")
            for value in (self.fitting(branch, name), *branch.get("enum", ())):
                yield Probe(".".join(place), value, embed(value))

    def odd(self, schema, strangers, values, seen):
        """Each field with values that may not fit, left out, and among strangers. `seen` spares repeats."""
        for place, branch, embed in self.spots(schema):
            shallow = {word: sorted(inner) if word == "properties" else inner for word, inner in branch.items()}
            if (mark := json.dumps([place, shallow], sort_keys=True)) in seen:
                continue
            seen.add(mark)
            here, name = ".".join(place), next((step for step in reversed(place) if step != "0"), "")
            fitting, tried = self.fitting(branch, name), list(values)
            if "maxLength" in branch:
                tried += ["x" * branch["maxLength"], "x" * (branch["maxLength"] + 1)]
            if isinstance(fitting, list):
                tried += [fitting * count for count in (0, 2, branch.get("maxItems", 1) + 1)]
            if "patternProperties" in branch:
                inner = self.fitting(next(iter(branch["patternProperties"].values())))
                tried += [fitting | {key: inner} for key in TEXTS]
            yield from (Probe(here, value, embed(value)) for value in tried)
            if isinstance(fitting, dict):
                for key in fitting:
                    less = {other: value for other, value in fitting.items() if other != key}
                    yield Probe(".".join((*place, key)), MISSING, embed(less))
                for key, value in strangers:
                    yield Probe(".".join((*place, key)), value, embed(fitting | {key: value}))
