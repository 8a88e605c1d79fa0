"""All routes of the operator API. They are the same at every microversion."""

import dataclasses

from wharfinger.api.operator import (
    capacity,
    cells,
    consistency_audit,
    drains,
    explain,
    fences,
    hosts,
    operation_history,
    recovery,
)

PREFIX = "/wharfinger"
# Sent with every reply, so that a client can tell a missing resource from a cloud that is not Wharfinger.
VERSION_HEADER = "X-Wharfinger-Version"
VERSION = "1"

MODULES = (consistency_audit, capacity, cells, drains, explain, fences, hosts, operation_history, recovery)
ROUTES = [dataclasses.replace(route, path=PREFIX + route.path) for module in MODULES for route in module.ROUTES]
