"""Asking Keystone whether a project exists. Keystone is found as keystonemiddleware finds it, with the same options."""

import functools
import logging

import keystoneauth1.exceptions
import keystoneauth1.loading
import keystoneauth1.loading.session
import keystoneauth1.session
import requests
from oslo_config import cfg

from wharfinger.clients import limits, neighbour
from wharfinger.common import request_ids
from wharfinger.common.http import ca_bundle
from wharfinger.common.http.auth import AUTH_SECTION
from wharfinger.common.monitoring.progress import waiting_for_service

LOG = logging.getLogger(__name__)


class IdentityClient:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf

    def lacks_project(self, token: str, project_id: str) -> bool:
        """True only if Keystone says so. If it does not answer, or not to this user, the project may exist."""
        if not neighbour.is_id(project_id):
            return True
        options = self._conf[AUTH_SECTION]
        endpoint = {"service_type": "identity", "interface": options.interface, "region_name": options.region_name}
        try:
            with waiting_for_service():
                response = self._session.get(
                    f"/projects/{project_id}",
                    endpoint_filter=endpoint | {"version": (3, 0)},
                    headers={"X-Auth-Token": token, **request_ids.headers()},
                    authenticated=False,
                    redirect=False,
                    raise_exc=False,
                    log=False,
                )
        except (keystoneauth1.exceptions.ClientException, requests.RequestException) as error:
            LOG.warning("Keystone could not be asked whether project %s exists: %s", project_id, error)
            return False
        return response.status_code == 404 and isinstance(
            neighbour.error_of(limits.SECTION, response), neighbour.Refused
        )

    @functools.cached_property
    def _session(self) -> keystoneauth1.session.Session:
        options, connections = self._conf[AUTH_SECTION], requests.Session()
        # Never send tokens to a proxy named in the environment.
        connections.trust_env = False
        return keystoneauth1.loading.session.Session().load_from_options(
            auth=keystoneauth1.loading.load_auth_from_conf_options(self._conf, AUTH_SECTION),
            session=connections,
            cacert=ca_bundle.trusted(options.cafile),
            cert=options.certfile,
            key=options.keyfile,
            insecure=options.insecure,
            timeout=options.http_connect_timeout or neighbour.DEFAULT_TIMEOUT,
        )
