"""Runs Octavia's own tasks that build or delete an amphora's server. This runs in Octavia's environment.

The arguments are a config file and `build`, which prints the amphora, or `delete` and that output.
"""

import contextlib
import json
import sys
import uuid

from octavia.common import config, exceptions

config_file, verb, *built = sys.argv[1:]
config.init(["--config-file", config_file])

# These read the configuration when they are imported.
from octavia.controller.worker.v2.tasks import cert_task, compute_tasks  # noqa: E402


def build():
    amphora_id = str(uuid.uuid4())
    group_id = compute_tasks.NovaServerGroupCreate().execute(str(uuid.uuid4()))
    server_pem = cert_task.GenerateServerPEMTask().execute(amphora_id)
    compute_id = compute_tasks.CertComputeCreate().execute(amphora_id, server_pem, group_id)
    while True:
        with contextlib.suppress(exceptions.ComputeWaitTimeoutException):
            amphora = compute_tasks.ComputeWait().execute(compute_id, amphora_id, None)
            return amphora | {"id": amphora_id, "group_id": group_id}


if verb == "build":
    json.dump(build(), sys.stdout)
else:
    amphora = json.loads(*built)
    compute_tasks.ComputeDelete().execute(amphora)
    compute_tasks.NovaServerGroupDelete().execute(amphora["group_id"])
