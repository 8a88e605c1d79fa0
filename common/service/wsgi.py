"""Running one of the HTTP services under another WSGI server, instead of as its own daemon."""

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from wharfinger.common import logs
from wharfinger.common.service.daemon import Daemon, Process

LOG = logging.getLogger(__name__)


def load(daemon: Daemon, variable: str, build: Callable[[Process], WSGIApplication]) -> WSGIApplication:
    """Read the config file that the environment variable names, or else the daemon's default files.

    A mistake in them is raised here. Threads and connections are created at the first request, so the WSGI server may
    fork after loading the application.
    """
    path = os.environ.get(variable)
    conf, open_bus = daemon.configure_alone(["--config-file", path] if path else [])
    logs.setup(conf)

    def fail(reason: str) -> None:
        # The process belongs to the WSGI server, so it keeps running and answers 503.
        LOG.error("%s", reason)

    with contextlib.ExitStack() as stack:
        build(Process(daemon.program, conf, stack, open_bus, fail, dry_run=True))
    opened = contextlib.ExitStack()
    built: WSGIApplication | None = None
    lock = threading.Lock()

    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        nonlocal built
        with lock:
            if built is None:
                # A failed attempt closes what it has opened, and the next request tries again.
                with contextlib.ExitStack() as attempt:
                    built = build(Process(daemon.program, conf, attempt, open_bus, fail))
                    opened.push(attempt.pop_all())
        return built(environ, start_response)

    return application
