"""The operations, one per module. `apidb.servers.kinds` defines the states in which each may begin."""

from typing import Any

from wharfinger.conductor.engine.workflow import Workflow
from wharfinger.conductor.operations import (
    attach_detach,
    build,
    delete,
    evacuate,
    live_migrate,
    power,
    rebuild,
    resize,
    shelve,
    snapshot,
    unshelve,
)

_ALL: list[Workflow[Any]] = [
    build.BUILD,
    delete.DELETE,
    delete.SOFT_DELETE,
    *power.WORKFLOWS,
    *attach_detach.WORKFLOWS,
    rebuild.REBUILD,
    snapshot.SNAPSHOT,
    snapshot.BACKUP,
    shelve.SHELVE,
    shelve.OFFLOAD,
    unshelve.UNSHELVE,
    resize.RESIZE,
    resize.MIGRATE,
    live_migrate.LIVE_MIGRATE,
    evacuate.EVACUATE,
]
WORKFLOWS = {workflow.kind: workflow for workflow in _ALL}
