"""The Placement API for a WSGI server: `wharfinger.placement.wsgi:application`."""

from wharfinger.common.service import wsgi
from wharfinger.placement import daemon

application = wsgi.load(daemon.DAEMON, "WHARFINGER_PLACEMENT_CONFIG", daemon.application)
