"""Blazar's API and manager in one process. It runs in Blazar's own environment, with the arguments CONFIG_FILE PORT.

The built-in identity service has no trusts. So where Blazar would log in with a trust, it keeps the user's own token.
"""

import gettext
import sys
import types
import uuid
from wsgiref.simple_server import make_server

from blazar import config, context  # noqa: F401
from blazar.api.v1 import app
from blazar.db import api as database
from blazar.manager import service as manager
from blazar.notification import notifier
from blazar.utils import service, trusts
from oslo_config import cfg

contexts = {}


def create_trust():
    contexts[trust_id := uuid.uuid4().hex] = context.current().to_dict()
    return types.SimpleNamespace(id=trust_id)


def main(config_file, port):
    gettext.install("blazar")
    trusts.create_trust = create_trust
    trusts.create_ctx_from_trust = lambda trust_id: context.BlazarContext.from_dict(contexts[trust_id])
    # By default it looks for leases to start every ten seconds.
    manager.EVENT_INTERVAL = 1
    cfg.CONF(["--config-file", config_file], project="blazar")
    service.prepare_service()
    database.setup_db()
    notifier.init()
    manager.ManagerService().start()
    make_server("127.0.0.1", int(port), app.make_app()).serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
