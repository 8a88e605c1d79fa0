"""POST /servers/{server_id}/action. The `ROUTES` of every module here are served."""

import importlib
import pkgutil

from wharfinger.api.routing import Route

ROUTES: list[Route] = [
    route
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for route in importlib.import_module(module.name).ROUTES
]
