"""A real Glance without Keystone, on SQLite. Every request comes from a service user."""

import launch
from glance.db.sqlalchemy import api, models

glance = launch.application("glance")
models.register_models(api.get_engine())
CALLER = {"IDENTITY_STATUS": "Confirmed", "USER_ID": "compute", "PROJECT_ID": "service"}


def application(environ, start_response):
    headers = CALLER | {"ROLES": "admin,member,reader,service"}
    return glance(environ | {f"HTTP_X_{name}": value for name, value in headers.items()}, start_response)
