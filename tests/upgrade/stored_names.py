"""Runs on the released code, and prints the names that it stores and sends."""

import json
from typing import get_args

from wharfinger.common.actions import Action
from wharfinger.common.messages import Message
from wharfinger.conductor import waits
from wharfinger.conductor.operations import WORKFLOWS


def tags(kinds):
    return sorted(kind.__struct_config__.tag for kind in kinds)


if __name__ == "__main__":
    all_waits = [kind for kind in vars(waits).values() if isinstance(kind, type) and issubclass(kind, waits.Wait)]
    names = {
        "actions": tags(get_args(Action)),
        "messages": tags(get_args(Message)),
        "waits": tags(set(all_waits) - {waits.Wait}),
        "steps": {kind: list(workflow.steps) for kind, workflow in WORKFLOWS.items()},
    }
    print(json.dumps(names))
