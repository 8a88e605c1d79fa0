"""Horizon imports this as `local.local_settings`. It has only what any installation must set."""

import os
import sys

OPENSTACK_KEYSTONE_URL = os.environ["HORIZON_KEYSTONE_URL"]
SECRET_KEY = os.environ["HORIZON_SECRET_KEY"]
ALLOWED_HOSTS = ["127.0.0.1"]
CACHES = {"default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}}

# The static files are built once and kept in Horizon's environment. A second theme would double that work.
STATIC_ROOT = os.path.join(sys.prefix, "static")
COMPRESS_OFFLINE = True
AVAILABLE_THEMES = [("default", "Default", "themes/default")]

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(levelname)s %(name)s %(message)s"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
}
