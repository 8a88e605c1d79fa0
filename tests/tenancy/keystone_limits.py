"""A stand-in for the part of Keystone that serves unified limits. tests/cloud has the real one."""

import falcon

SCOPE = {"service_id": "compute-service", "region_id": "east"}
CONFIG = """
[oslo_limit]
auth_type = admin_token
endpoint = http://127.0.0.1:{port}/v3
token = any
endpoint_id = ours
[quota]
driver = nova.quota.UnifiedLimitsDriver
instances = 1
"""


class KeystoneLimits:
    def __init__(self):
        self.registered, self.by_project, self.status = {}, {}, 200
        self.on_request = lambda: None
        self.application = falcon.App()
        self.application.add_sink(self._answer, "/v3/(?P<path>.*)")

    def _answer(self, request, response, path):
        self.on_request()
        # Keystone filters by whichever parameters are given, so another service's limits come with any unfiltered list.
        registered = self.registered if SCOPE.items() <= request.params.items() else {"servers": 0}
        own = self.by_project.get(request.params.get("project_id"), {}) if registered is self.registered else registered
        documents = {
            "limits/model": {"model": {"name": "flat"}},
            "endpoints/ours": {"endpoint": SCOPE},
            "registered_limits": {path: [{"resource_name": key, "default_limit": n} for key, n in registered.items()]},
            "limits": {path: [{"resource_name": key, "resource_limit": n} for key, n in own.items()]},
        }
        error = {"error": {"code": self.status, "title": "Error", "message": "It was told to fail."}}
        response.status, response.media = self.status, documents[path] if self.status == 200 else error
