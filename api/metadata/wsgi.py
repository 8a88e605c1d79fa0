"""The metadata service for a WSGI server: `wharfinger.api.metadata.wsgi:application`."""

from wharfinger.api.metadata import daemon
from wharfinger.common.service import wsgi

application = wsgi.load(daemon.DAEMON, "WHARFINGER_METADATA_CONFIG", daemon.application)
