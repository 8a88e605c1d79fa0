"""Every route of our own. They are the same at every microversion."""

import dataclasses

from wharfinger.api.operator import cells

PREFIX = "/wharfinger"
# A header on every reply, by which a client tells a missing thing from a cloud that is not ours.
MARK = "X-Wharfinger-Version"
VERSION = "1"

ROUTES = [dataclasses.replace(route, path=PREFIX + route.path) for module in (cells,) for route in module.ROUTES]
