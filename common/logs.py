"""Logging set-up, and quiet reporting of outages."""

import json
import logging
import os
import sys
import threading
import traceback
from typing import TextIO

from oslo_config import cfg
from oslo_log import formatters
from oslo_log import log as oslo_logging

from wharfinger.common.log_masking import Masker

# At debug level some of these print whole messages, tokens or passwords.
LIBRARY_LEVELS = [
    "alembic=WARN",
    "amqp=WARN",
    "keystoneauth=WARN",
    "keystonemiddleware=WARN",
    "kombu=WARN",
    "openstack=WARN",
    "os_brick=WARN",
    "oslo.messaging=WARN",
    "oslo_concurrency=WARN",
    "oslo_messaging=WARN",
    "oslo_policy=WARN",
    "oslo_policy._parser=CRITICAL",
    "oslo_privsep=WARN",
    "ovsdbapp=WARN",
    "pypsrp=WARN",
    "pyroute2=WARN",
    "spnego=WARN",
    "sqlalchemy=WARN",
    "stevedore=WARN",
    "urllib3=ERROR",
]
# The syslog priority of each level.
PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6, logging.NOTSET: 7}


def register(conf: cfg.ConfigOpts) -> None:
    oslo_logging.register_options(conf)
    conf.set_default("default_log_levels", LIBRARY_LEVELS)


def setup(conf: cfg.ConfigOpts, *others: cfg.ConfigOpts) -> None:
    """`others` are the configurations of other daemons in this process, whose secrets are masked too."""
    oslo_logging.setup(conf, "wharfinger")
    logging.captureWarnings(True)
    threading.excepthook = _log_thread_failure
    masker = Masker([conf, *others])
    for handler in logging.getLogger().handlers:
        handler.addFilter(_Masking(masker))
        if isinstance(handler, logging.StreamHandler) and is_journal(handler.stream) and not conf.use_json:
            handler.setFormatter(_JournalFormatter("%(name)s: %(message)s"))
        elif handler.formatter:
            handler.setFormatter(_MaskedFormatter(handler.formatter, masker))
    for warning in dict.fromkeys(warning for each in (conf, *others) for warning in each.load_warnings):
        logging.getLogger(__name__).warning("%s", warning)


def is_journal(stream: TextIO) -> bool:
    """Whether the stream goes to systemd's journal.

    JOURNAL_STREAM alone does not prove it: a child inherits the variable even if its output is redirected.
    """
    if named := os.environ.get("JOURNAL_STREAM"):
        status = os.fstat(stream.fileno())
        return named == f"{status.st_dev}:{status.st_ino}"
    return False


def print_fatal_error(line: str) -> None:
    """Say why a daemon cannot run, whether or not its log is set up."""
    print(f"<{PRIORITIES[logging.ERROR]}>{line}" if is_journal(sys.stderr) else line, file=sys.stderr)


def _log_thread_failure(failure: threading.ExceptHookArgs) -> None:
    logging.getLogger(__name__).critical("A thread failed.", exc_info=failure.exc_value)


class _Masking(logging.Filter):
    """Merges a record and its traceback into one masked text, before any formatter or handler sees them."""

    def __init__(self, masker: Masker) -> None:
        super().__init__()
        self._masker = masker

    def filter(self, record: logging.LogRecord) -> bool:
        try:
            text = record.getMessage()
        except (TypeError, ValueError, KeyError):
            # The logging module would print the arguments as they are.
            text = str(record.msg)
        if record.exc_info and record.exc_info[1]:
            text += "\n" + "".join(traceback.format_exception(record.exc_info[1])).rstrip()
        record.msg, record.args, record.exc_info, record.exc_text = self._masker.mask(text), (), None, None
        return True


class _MaskedFormatter(logging.Formatter):
    """oslo.log's formatters add a summary of whatever exception is being handled, which no filter sees."""

    def __init__(self, inner: logging.Formatter, masker: Masker) -> None:
        super().__init__()
        self._inner = inner
        self._masker = masker

    def format(self, record: logging.LogRecord) -> str:
        text = self._inner.format(record)
        if sys.exception() is None:
            return text
        if isinstance(self._inner, formatters.JSONFormatter):
            fields = json.loads(text)
            return json.dumps(fields | {"error_summary": self._masker.mask(fields.get("error_summary", ""))})
        return self._masker.mask(text)


class _JournalFormatter(logging.Formatter):
    """The journal adds the time and the process itself, and takes each line's priority from its prefix."""

    def format(self, record: logging.LogRecord) -> str:
        priority = next(priority for level, priority in PRIORITIES.items() if record.levelno >= level)
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).replace("\0", " ").splitlines())


class Outage:
    """Logs once when something stops working, and once when it works again."""

    def __init__(self, log: logging.Logger, subject: str) -> None:
        self._log = log
        self._subject = subject
        self._failing = False

    def failed(self, reason: object) -> None:
        if not self._failing:
            self._log.warning("%s has a failure, and will retry: %s", self._subject, reason)
        self._failing = True

    def ended(self) -> None:
        if self._failing:
            self._log.info("%s works again.", self._subject)
        self._failing = False
