"""Checks the metadata service's shared secret, the vendor data and the console proxy's noVNC files."""

from collections.abc import Iterator
from pathlib import Path

from oslo_config import cfg

from wharfinger.api.console import pages
from wharfinger.api.metadata.daemon import shared_secrets
from wharfinger.cli.check.results import CheckResult, failed, ok, warning
from wharfinger.clients import neighbour
from wharfinger.clients.vendordata import AUTH_SECTION, VendorData

MIN_SECRET_LENGTH = 16
# Either role gives access to all projects in the other services.
PRIVILEGED_ROLES = frozenset({"admin", "service"})


def probe_secret(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    if min(map(len, shared_secrets(conf))) < MIN_SECRET_LENGTH:
        yield warning(f"The shared secret has fewer than {MIN_SECRET_LENGTH} characters, so it may be guessed.")
    else:
        yield ok("The shared secret is set. Neutron's metadata agents need the same.")


def probe_vendor_data(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    """No target is asked, since a request names a server and may enrol it somewhere."""
    VendorData(conf)
    yield ok("The options are valid.")
    access = neighbour.log_in(neighbour.open_session(conf, AUTH_SECTION), AUTH_SECTION)
    if access and (roles := sorted(PRIVILEGED_ROLES.intersection(access.role_names or ()))):
        yield failed(
            f"The user in [{AUTH_SECTION}] has the role {' and '.join(roles)}, which an attacker on this machine would "
            "get. Use a user with only the role reader, in a project of its own."
        )


def probe_novnc(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    problem = pages.why_unusable(Path(conf.console.novnc_path))
    yield warning(problem) if problem else ok(f"noVNC is in {conf.console.novnc_path}.")
