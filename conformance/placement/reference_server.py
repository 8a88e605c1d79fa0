"""Serves the real Placement on loopback, with SQLite and without Keystone. This runs in Placement's environment.

The arguments are PORT DIR PROFILE, as for harness/trusted_placement.py.
"""

import os
import sys
from pathlib import Path
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from placement import policies, wsgi

from conformance.placement.server_process import ADDRESS

CONFIG = """
[api]
auth_strategy = noauth2
[placement_database]
connection = sqlite:///{folder}/placement.db
sqlite_synchronous = false
sync_on_startup = true
[oslo_policy]
enforce_new_defaults = {new_defaults}
"""
CORS = "[cors]\nallowed_origin = http://valid.example.com\nallow_headers = openstack-api-version\n"


class Handler(WSGIRequestHandler):
    def get_environ(self) -> dict[str, Any]:
        environ = super().get_environ()
        # wsgiref supplies text/plain when the request has no type.
        if "content-type" not in self.headers:
            del environ["CONTENT_TYPE"]
        return environ


def main(port: str, folder: str, profile: str) -> None:
    config = CONFIG.format(folder=folder, new_defaults=profile == "secure-rbac")
    if profile == "open-policy":
        names = [rule.name for rule in policies.list_rules() if rule.name != "admin_api"]
        Path(folder, "policy.yaml").write_text("".join(f'"{name}": "@"\n' for name in names))
        config += f"policy_file = {folder}/policy.yaml\n"
    elif profile == "cors":
        config += CORS
    Path(folder, "placement.conf").write_text(config)
    os.environ["OS_PLACEMENT_CONFIG_DIR"] = folder
    make_server(ADDRESS, int(port), wsgi.init_application(), handler_class=Handler).serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
