"""Checks replies against Nova's own response schemas.

The schemas are Nova's work, so they are read from an installed Nova each time, with `load_schemas`.
"""

import datetime
import ipaddress
import re

import jsonschema

from wharfinger.api.routes.table import ROUTES
from wharfinger.api.versions import SERVED
from wharfinger.common.http.microversion import Version, span

# These routes need Cinder, so tests/cloud examines them.
VOLUMES = re.compile(r"\w+ .*/os-volume_attachments.*")
# This needs ironic, so tests/ironic examines it.
BARE_METAL = re.compile(r"\w+ /os-baremetal-nodes.*")

# Without format checks a server fails a oneOf. Nova's date-time needs no time zone.
FORMATS = jsonschema.FormatChecker(["ipv4", "ipv6", "uuid"])
FORMATS.checks("date-time", ValueError)(lambda text: not isinstance(text, str) or datetime.datetime.fromisoformat(text))
FORMATS.checks("cidr", ValueError)(lambda text: not isinstance(text, str) or ipaddress.ip_interface(text))


def edges(schemas, pattern):
    """The first and last microversions, and each at which a schema of a matching route begins or ends."""
    matching = [entry for entry in schemas if pattern.fullmatch(f"{entry['method']} {entry['path']}")]
    ends = {Version.parse(entry[end]) for entry in matching for end in ("min", "max") if entry[end]}
    return sorted({*filter(SERVED.covers, ends), *SERVED})


def shape(path):
    """Nova has one route for the verbs that older microversions put in the place of a service's ID."""
    return re.sub(r"{\w+}|(?<=/os-services/).+", "{}", path)


class ReplyChecker:
    """Sends requests at one microversion, and notes what is wrong with the replies and which routes gave them."""

    def __init__(self, schemas, version, problems):
        self.version = version
        self.unseen = [route for route in ROUTES if route.versions.covers(version)]
        self._routes = list(self.unseen)
        self._problems = problems
        self._schemas = {
            (entry["method"], shape(entry["path"]), entry["action"]): entry["schema"]
            for entry in schemas
            if span(entry["min"] or "0.0", entry["max"] or "999.0").covers(version)
        }

    def has(self, first):
        return self.version >= Version.parse(first)

    def matching(self, pattern):
        """Of the routes not seen yet."""
        return [route for route in self.unseen if pattern.fullmatch(f"{route.method} {route.path}")]

    def __call__(self, user, method, template, *values, body=None, query=""):
        """Does nothing if the microversion lacks the route."""
        action = next(iter(body)) if template.endswith("/action") else None
        for route in self._routes:
            if (route.method, re.sub(r"{\w+}", "{}", route.path), route.action) == (method, template, action):
                self.unseen = [other for other in self.unseen if other is not route]
                url = f"{template.format(*values)}?{query}"
                reply = user.compute.request(method, url, body, version=str(self.version), expect=route.status)
                document = reply.json() if reply.content else None
                self.check(document, method, template, action)
                return document
        return None

    def check(self, document, method, template, action=None):
        schema = self._schemas[method, shape(template), action]
        for error in jsonschema.Draft202012Validator(schema, format_checker=FORMATS).iter_errors(document):
            cause = jsonschema.exceptions.best_match([error])
            problem = f"{method} {template} {cause.json_path}: {cause.message[:200]}"
            self._problems.setdefault(problem, []).append(str(self.version))


def assert_none(problems):
    assert not problems, "\n".join(f"{seen[0]} to {seen[-1]}: {problem}" for problem, seen in problems.items())
