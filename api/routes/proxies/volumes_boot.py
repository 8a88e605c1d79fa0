"""/os-volumes_boot, an old name of /servers that has the oldest of its actions."""

import dataclasses

from wharfinger.api.routes.servers import actions, listing, servers
from wharfinger.api.routes.servers.create import create
from wharfinger.api.versions import overlap, until

ACTIONS = {"confirmResize", "createImage", "os-start", "os-stop", "reboot", "rebuild", "resize", "revertResize"}
ACTIONS |= {"trigger_crash_dump"}

ROUTES = [
    dataclasses.replace(
        route,
        path=route.path.replace("/servers", "/os-volumes_boot"),
        versions=overlap(route.versions, until("2.102")),
    )
    for route in (*servers.ROUTES, *create.ROUTES, *listing.ROUTES, *actions.ROUTES)
    if route.action is None or route.action in ACTIONS
]
