"""Checks that Keystone, Glance, Neutron and Cinder accept the daemon's credentials."""

from collections.abc import Iterator

import keystoneauth1.exceptions
import keystoneauth1.identity
import keystoneauth1.loading
import keystoneauth1.session
from oslo_config import cfg

from wharfinger.api import quotas
from wharfinger.api.backend import Settings
from wharfinger.apidb.catalog import unified_limits
from wharfinger.cli.check.results import CheckResult, failed, ok, warning
from wharfinger.clients import volume
from wharfinger.clients.neighbour import SERVICE_TYPES, Neighbour, Refused
from wharfinger.common.errors import SetupError
from wharfinger.common.http import ca_bundle
from wharfinger.common.http.auth import AUTH_SECTION

ANSWER_SECONDS = 15
# For each config section: the API version, and a collection to list as a test.
LISTS = {"glance": ("v2", "images"), "neutron": ("v2.0", "networks"), "cinder": ("v3", "volumes")}
VALIDATING_ROLES = frozenset({"service", "admin"})


def probe(conf: cfg.ConfigOpts, section: str) -> Iterator[CheckResult]:
    if section == volume.SECTION and not volume.is_configured(conf):
        yield ok(f"[{section}] has no login, so there are no volumes.")
        return
    version, path = LISTS[section]
    try:
        Neighbour(conf, section, version).call("GET", path, None, params={"limit": 1})
    except Refused as refusal:
        yield failed(f"Listing {path} was refused with {refusal.status}: {refusal.message}")
    else:
        yield ok(f"The {SERVICE_TYPES[section]} service accepts the login in [{section}].")


def probe_limits(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    if (client := quotas.limits_client(conf)) is None:
        return
    registered = client.registered()
    yield ok(f"Keystone has {len(registered)} registered limits for this service and region.")
    strategy = Settings.of(conf).missing_limits
    usual = {*unified_limits.NAMES.values(), *unified_limits.SHOWN_AS.values(), "class:DISK_GB"}
    needed = strategy.listed if strategy.requires_listed else usual - strategy.listed
    if missing := sorted(needed - registered.keys()):
        yield warning(f"No project can use these, because they have no registered limit: {', '.join(missing)}.")


def probe_keystone(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    given = conf[AUTH_SECTION]
    if not given.auth_type:
        raise SetupError(f"[{AUTH_SECTION}] auth_type must be set: there is no mode without authentication.")
    session = keystoneauth1.session.Session(
        verify=not given.insecure and (ca_bundle.trusted(given.cafile) or True),
        cert=(given.certfile, given.keyfile) if given.certfile else None,
        timeout=ANSWER_SECONDS,
    )
    try:
        login = keystoneauth1.loading.load_auth_from_conf_options(conf, AUTH_SECTION)
        if not isinstance(login, keystoneauth1.identity.BaseIdentityPlugin):
            raise SetupError(f"[{AUTH_SECTION}] auth_type must be one that logs in to Keystone, such as password.")
        access = login.get_access(session)
        # Users' tokens are validated at the catalog's address, which need not be auth_url.
        url = login.get_endpoint(
            session, service_type="identity", interface=given.interface, region_name=given.region_name, version=(3, 0)
        )
        headers = {"X-Subject-Token": access.auth_token}
        session.get(f"{str(url).rstrip('/')}/auth/tokens", auth=login, headers=headers)
    except keystoneauth1.exceptions.Unauthorized:
        yield failed(f"Keystone does not accept the login in [{AUTH_SECTION}].")
    except keystoneauth1.exceptions.ClientException as error:
        yield failed(f"[{AUTH_SECTION}]: {error}")
    else:
        yield ok(f"Keystone accepts the login in [{AUTH_SECTION}], and validates tokens at {url}.")
        if VALIDATING_ROLES.isdisjoint(access.role_names or ()):
            yield warning("That user lacks the role service, which Keystone asks for to validate others' tokens.")
