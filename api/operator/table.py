"""Every route of our own. They are the same at every microversion."""

import dataclasses

from wharfinger.api.operator import audit, capacity, cells, drains, explain, hosts, operations

PREFIX = "/wharfinger"
# A header on every reply, by which a client tells a missing thing from a cloud that is not ours.
MARK = "X-Wharfinger-Version"
VERSION = "1"

MODULES = (audit, capacity, cells, drains, explain, hosts, operations)
ROUTES = [dataclasses.replace(route, path=PREFIX + route.path) for module in MODULES for route in module.ROUTES]
