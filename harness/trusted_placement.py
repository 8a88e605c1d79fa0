"""Wharfinger's Placement API with authentication that trusts the request's headers, as Placement's gabbi suite needs.

python -m harness.trusted_placement PORT DIR PROFILE
"""

import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from oslo_config import cfg

from wharfinger.apidb import all_tables
from wharfinger.common import logs
from wharfinger.common.db import migrate
from wharfinger.common.db.database import Database
from wharfinger.common.http.server import serving
from wharfinger.common.service.daemon import listen_on
from wharfinger.placement.api import app, policies
from wharfinger.placement.daemon import DAEMON

LEGACY = "[oslo_policy]\nenforce_new_defaults = false\n"
PROFILES = {
    "default": LEGACY,
    "legacy-rbac": LEGACY,
    "secure-rbac": "",
    "open-policy": "[oslo_policy]\npolicy_file = open-policy.yaml\n",
    "cors": "[cors]\nallowed_origin = http://valid.example.com\nallow_headers = openstack-api-version\n",
}


def trusting(application: WSGIApplication) -> WSGIApplication:
    """A token is USER or USER:PROJECT. Without X-Roles, only the user `admin` has a role."""

    def authenticate(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if token := environ.get("HTTP_X_AUTH_TOKEN"):
            user, _, project = token.partition(":")
            environ["HTTP_X_USER_ID"] = user
            environ.setdefault("HTTP_X_ROLES", "admin" if user == "admin" else "")
            if not environ.get("HTTP_OPENSTACK_SYSTEM_SCOPE"):
                environ.setdefault("HTTP_X_PROJECT_ID", project or user)
        elif environ["PATH_INFO"] not in app.OPEN_PATHS:
            start_response("401 Unauthorized", [("Content-Length", "0")])
            return []
        return application(environ, start_response)

    return authenticate


def configure(folder: Path, url: str, settings: str = "") -> cfg.ConfigOpts:
    (folder / "open-policy.yaml").write_text(
        "".join(f'"{policies.PREFIX}{name}": "@"\n' for name in policies.DESCRIPTIONS)
    )
    (folder / "placement.conf").write_text(f"[api_database]\nconnection = {url}\n{settings}")
    return DAEMON.configure(["--config-file", str(folder / "placement.conf")])


def migrated(url: str) -> Database:
    database = Database(url)
    migrate.upgrade(database, all_tables.MIGRATIONS)
    return database


def main(port: str, folder: str, profile: str, url: str | None = None) -> None:
    url = url or f"sqlite:///{folder}/api.sqlite"
    conf = configure(Path(folder), url, PROFILES[profile])
    logs.setup(conf)
    with serving(app.build_app(conf, migrated(url), trusting), listen_on("127.0.0.1", int(port))):
        threading.Event().wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
