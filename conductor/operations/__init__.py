"""The operations. Each `Workflow` at the top level of a module here is registered, under the kind of its command."""

import importlib
import pkgutil

from wharfinger.conductor.engine.workflow import Workflow, Workflows

WORKFLOWS: Workflows = {
    value.kind: value
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for value in vars(importlib.import_module(module.name)).values()
    if isinstance(value, Workflow)
}
