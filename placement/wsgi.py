"""The Placement API for a WSGI server: `wharfinger.placement.wsgi:application`.

It reads the file that WHARFINGER_PLACEMENT_CONFIG names, or else the usual ones. It connects on first use, so it may
be loaded before a fork.
"""

import os
from wsgiref.types import WSGIApplication

from wharfinger.common import logs
from wharfinger.common.config import options
from wharfinger.common.db.database import Database
from wharfinger.common.db.revisions import SCHEMAS
from wharfinger.placement import daemon


def _load() -> WSGIApplication:
    path = os.environ.get("WHARFINGER_PLACEMENT_CONFIG")
    conf = daemon.DAEMON.configure(["--config-file", path] if path else [])
    logs.setup(conf)
    database = Database.from_config(conf, options.API_DATABASE)
    return daemon.application(conf, SCHEMAS[options.API_DATABASE].enforce(database))


application = _load()
