"""Turns a valid request into a nearly valid one, with one change to its body or query."""

import copy
import dataclasses
import json
import random
from collections.abc import Iterator
from typing import Any

from conformance.nova.differential.exchange import Request

UNKNOWN_ID = "99999999-9999-4999-8999-999999999999"
TEXTS = ("", " ", "0", "1", "-1", "01", "1.5", "true", "No", "None", "é", "a b", "a\nb", "a:b", "a/b", UNKNOWN_ID)
OTHERS: tuple[Any, ...] = (None, True, False, 0, 1, -1, -2, 1.0, 1.5, 2**31, [], {}, ["a"], {"a": "b"})


def mutated(request: Request, rng: random.Random) -> Request:
    if request.body is None:
        query = list(request.query)
        if query and rng.random() < 0.9:
            name, value = query.pop(rng.randrange(len(query)))
            query.append((name, _near_text(value, rng)))
        else:
            query.append(("unknown", "1"))
        return dataclasses.replace(request, query=tuple(query), is_mutated=True)
    body = copy.deepcopy(request.body)
    places = list(_places(body))
    # Most changes go to single values, since a body of the wrong shape is refused before any other check.
    weights = [1 if isinstance(parent[key], dict | list) else 5 for parent, key in places]
    ((parent, key),) = rng.choices(places, weights)
    value, draw = parent[key], rng.random()
    if draw < 0.1:
        del parent[key]
    elif draw < 0.15 and isinstance(parent, dict):
        parent["unknown"] = "1"
    elif draw < 0.7 and isinstance(value, str | int):
        parent[key] = _near_text(str(value), rng)
    else:
        parent[key] = copy.deepcopy(rng.choice(OTHERS))
    has_other_case = isinstance(value, str) and value.upper() != value and json.dumps(value.upper()) in json.dumps(body)
    return dataclasses.replace(request, body=body, is_mutated=True, has_other_case=has_other_case)


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def _near_text(text: str, rng: random.Random) -> str:
    if "<" in text or rng.random() < 0.5:
        return rng.choice(TEXTS)
    return rng.choice((text, text.upper(), f" {text}", f"{text} ", f"{text}\n", text[:-1], "x" * 255, "x" * 256))
