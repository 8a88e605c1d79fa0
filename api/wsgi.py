"""The Compute API for a WSGI server: `wharfinger.api.wsgi:application`."""

from wharfinger.api import daemon
from wharfinger.common.service import wsgi

application = wsgi.load(daemon.DAEMON, "WHARFINGER_API_CONFIG", daemon.application)
