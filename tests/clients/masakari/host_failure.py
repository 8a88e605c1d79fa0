"""Runs Masakari's host-failure flow, and prints the result for each server. This runs in Masakari's environment.

The arguments are a config file, the failed host and any reserved hosts. It does what masakari-engine does with a
monitor's notification.
"""

import eventlet

eventlet.monkey_patch()

import contextlib  # noqa: E402
import json  # noqa: E402
import sys  # noqa: E402
import uuid  # noqa: E402

from masakari import config, context, exception, objects  # noqa: E402
from masakari.db import migration  # noqa: E402
from oslo_log import log  # noqa: E402

config_file, host, *reserved = sys.argv[1:]
objects.register_all()
config.parse_args(["masakari", "--config-file", config_file], init_rpc=False)
log.setup(config.CONF, "masakari")
migration.db_sync()

# It reads the configuration when it is imported.
from masakari.engine.drivers.taskflow.driver import TaskFlowDriver  # noqa: E402

admin, notification = context.get_admin_context(), str(uuid.uuid4())
# The results say which servers failed.
with contextlib.suppress(exception.HostRecoveryFailureException):
    # The engine's `update_host_method` only clears the host's flag in Masakari's database.
    spare = {"reserved_host_list": reserved, "update_host_method": lambda *_: None}
    TaskFlowDriver().execute_host_failure(admin, host, "reserved_host" if reserved else "auto", notification, **spare)
moves = objects.VMoveList.get_all_vmoves(admin, notification)
json.dump({move.instance_name: move.message or move.status for move in moves}, sys.stdout)
