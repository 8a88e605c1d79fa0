"""The two calls that Cinder makes to the Compute API."""

import logging

import keystoneauth1.adapter
import keystoneauth1.exceptions
import keystoneauth1.loading
import keystoneauth1.session
import requests
from oslo_config import cfg

from wharfinger.common.errors import Unreachable
from wharfinger.common.http.auth import AUTH_SECTION
from wharfinger.standalone.services.records import Attachment, Volume

LOG = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10


class Compute:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        connections = requests.Session()
        connections.trust_env = False
        auth = keystoneauth1.loading.load_auth_from_conf_options(conf, AUTH_SECTION)
        self._session = keystoneauth1.session.Session(auth, session=connections, timeout=TIMEOUT_SECONDS)
        # The first microversion that shows an attachment's ID.
        self._api = keystoneauth1.adapter.Adapter(self._session, service_type="compute", default_microversion="2.89")

    def uses(self, attachment: Attachment, user_token: str) -> bool:
        """Whether a server uses the attachment, or may be about to."""
        path = f"/servers/{attachment.instance}/os-volume_attachments/{attachment.volume_id}"
        try:
            tokens = {"X-Auth-Token": user_token, "X-Service-Token": self._session.get_token()}
            shown = self._api.get(path, headers=tokens, authenticated=False, log=False).json()
        except keystoneauth1.exceptions.NotFound:
            return False
        except keystoneauth1.exceptions.Conflict:
            return True
        except keystoneauth1.exceptions.ClientException as error:
            raise Unreachable(f"The Compute API does not say whether it uses {attachment.id}: {error}") from error
        return bool(shown["volumeAttachment"]["attachment_id"] == attachment.id)

    def announce_new_size(self, volume: Volume) -> None:
        servers = {attachment.instance for attachment in volume.attachments if attachment.instance}
        if events := [{"name": "volume-extended", "server_uuid": key, "tag": volume.id} for key in servers]:
            try:
                self._api.post("/os-server-external-events", json={"events": events}, log=False)
            except keystoneauth1.exceptions.ClientException as error:
                LOG.warning("The Compute API was not told of the new size of volume %s: %s", volume.id, error)
