"""Checks an API's listen address, TLS certificate and policy."""

import datetime
import errno
from collections.abc import Iterator
from pathlib import Path

from cryptography import x509
from oslo_config import cfg
from oslo_policy.policy import RuleDefault

from wharfinger.api import policy_reference as compute_policies
from wharfinger.cli.check.results import CheckResult, failed, ok, warning
from wharfinger.common.errors import SetupError
from wharfinger.common.http import tls
from wharfinger.common.http.policy import Policy
from wharfinger.common.service.daemon import listen_on
from wharfinger.placement.api import policies as placement_policies
from wharfinger.placement.api import policy_location

EXPIRY_NOTICE = datetime.timedelta(days=14)


def probe_address(host: str, port: int) -> Iterator[CheckResult]:
    try:
        listen_on(host, port).close()
    except SetupError as error:
        if getattr(error.__cause__, "errno", None) != errno.EADDRINUSE:
            raise
        yield warning(f"Port {port} of {host} is taken, which is expected only if this daemon is running.")
    else:
        yield ok(f"Port {port} of {host} is free.")


def probe_certificate(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    if tls.server_context(conf):
        expiry = x509.load_pem_x509_certificates(Path(conf.ssl.cert_file).read_bytes())[0].not_valid_after_utc
        left = expiry - datetime.datetime.now(datetime.UTC)
        severity = failed if left < datetime.timedelta() else warning if left < EXPIRY_NOTICE else ok
        yield severity(f"The certificate is valid until {expiry:%Y-%m-%d %H:%M} UTC.")


def probe_policy(conf: cfg.ConfigOpts, kind: str) -> Iterator[CheckResult]:
    rules = default_rules(kind)
    if kind == "placement":
        yield from map(warning, policy_location.check_compute_files(conf, rules))
    policy = Policy(conf, rules)
    source = f" in {', '.join(map(str, paths))}" if (paths := policy.paths()) else ""
    yield ok(f"{len(policy.enforcer.file_rules)} rule(s){source} override the defaults.")
    yield from map(warning, policy.warnings())


def default_rules(kind: str) -> list[RuleDefault]:
    return placement_policies.list_rules() if kind == "placement" else compute_policies.list_rules()
