"""Listing hosts with their release, and any problem that keeps them from working."""

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.routing import Document, Route
from wharfinger.apidb.schema.tables import hosts
from wharfinger.common import actions

_HOSTS = (
    sa.select(*hosts.c["name", "cell", "release", "orders", "problem"]).where(~hosts.c.removed).order_by(hosts.c.name)
)


def index(call: Call) -> Document:
    return {
        "hosts": [
            {
                "name": name,
                "cell": cell,
                "release": release,
                "behind_on": actions.newer_than(orders),
                "problem": problem,
            }
            for name, cell, release, orders, problem in call.read(lambda connection: connection.execute(_HOSTS).all())
        ]
    }


ROUTES = [Route("GET", "/hosts", index, rule="wharfinger:hosts:list")]
