"""The `openstack` and `wharfinger` commands, run in this process so that they can reach a simulated cloud."""

import contextlib
import io
import logging
import os
import subprocess
import sys
import warnings
from unittest import mock

from harness.machine import environment
from wharfinger.cli import main as cli


def openstack(arguments, env):
    # Only the tests that run the command pay for importing it.
    from openstackclient import shell
    from openstackclient.common import clientmanager

    # Loading the plugins again drops the clients that an earlier run has cached, with their logins.
    for group in ("openstack.cli.extension", "openstack.cli.base"):
        clientmanager.get_plugin_modules(group)
    return _run(shell.main, ["openstack", *arguments], env)


def wharfinger(*arguments):
    with mock.patch("wharfinger.common.service.signals.exit_now", sys.exit):
        return _run(cli.main, ["wharfinger", *arguments], {})


def _run(main, command, env):
    """Returns a CompletedProcess. What the command changes in the logging and warning settings is undone."""
    command, root = list(map(str, command)), logging.getLogger()
    with (
        mock.patch.dict(os.environ, environment(**env), clear=True),
        mock.patch.multiple(sys, argv=command, stdin=io.StringIO()),
        mock.patch.object(root, "handlers", list(root.handlers)),
        warnings.catch_warnings(),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
    ):
        level = root.level
        try:
            status = main()
        except SystemExit as ending:
            status = ending.code
        finally:
            root.setLevel(level)
    return subprocess.CompletedProcess(command, status, stdout.getvalue(), stderr.getvalue())
