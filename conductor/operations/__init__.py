"""The operations, one file each. `apidb.kinds` says when each may begin."""

from typing import Any

from wharfinger.conductor.operations import (
    build,
    delete,
    evacuate,
    live_migrate,
    plug,
    power,
    rebuild,
    resize,
    shelve,
    snapshot,
    unshelve,
)
from wharfinger.conductor.workflow import Workflow

_ALL: list[Workflow[Any]] = [
    build.BUILD,
    delete.DELETE,
    delete.SOFT_DELETE,
    *power.WORKFLOWS,
    *plug.WORKFLOWS,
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
