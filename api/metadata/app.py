"""The metadata WSGI application. It identifies the guest by the headers that Neutron's proxy adds."""

import hmac
import logging
import re
from collections.abc import Sequence
from wsgiref.types import WSGIApplication

import falcon

from wharfinger.api.metadata import ec2
from wharfinger.apidb.records.server import Server
from wharfinger.apidb.servers import passwords
from wharfinger.apidb.servers.queries import find_server
from wharfinger.clients.vendordata import VendorData, VendorDataError
from wharfinger.common.db.database import Database
from wharfinger.common.guest import ec2_metadata
from wharfinger.common.guest import metadata_documents as documents
from wharfinger.common.http import owners
from wharfinger.common.http.app import make_app, read_body
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import GuestSpec

LOG = logging.getLogger(__name__)

HEADERS = ("X-Instance-ID", "X-Tenant-ID", "X-Instance-ID-Signature")
# The password is printed on its owner's terminal, so it must have no escape sequences.
ENCRYPTED = re.compile(rb"[ -~\r\n]+")
TEXT = "text/plain; charset=utf-8"
NOT_FOUND = "There is no such metadata."
# Neutron's agent would log a traceback for these, and tell the guest 500. Cloud SDKs try to PUT /latest/api/token.
STATUS_OVERRIDES = {405: 404, 413: 400}


def build_app(secrets: Sequence[str], database: Database, vendor_data: VendorData) -> WSGIApplication:
    def respond(req: falcon.Request, resp: falcon.Response, **_: object) -> None:
        path = [part for part in req.path.split("/") if part]
        is_password = path[::2] == ["openstack", documents.PASSWORD] and len(path) == 3
        allowed = ["GET", "HEAD", "POST"] if is_password else ["GET", "HEAD"]
        if req.method not in allowed:
            raise falcon.HTTPMethodNotAllowed(allowed)
        found: str | bytes | None
        if is_password:
            server = _requesting_server(req, secrets, database)
            found = _password(req, server, database) if _has(server.guest_spec(), *path[1:]) else None
        elif path:
            waits_for = "vendor data" if path[-1] == documents.VENDOR_DATA2 and vendor_data.has_targets else ""
            found = _look_up(req, _requesting_server(req, secrets, database, waits_for), path, vendor_data)
        else:
            # The root is the same for all, and a load balancer can ask for it.
            found = "\n".join(ec2_metadata.VERSIONS)
        if found is None:
            raise HttpError(404, NOT_FOUND)
        resp.data = found.encode() if isinstance(found, str) else found
        resp.content_type = falcon.MEDIA_JSON if req.path.endswith(".json") else TEXT

    app = make_app(_render_error)
    app.add_sink(respond)
    return app


def _requesting_server(
    request: falcon.Request, secrets: Sequence[str], database: Database, waits_for: str = ""
) -> Server:
    server_id, project_id, signature = (request.get_header(name, default="") for name in HEADERS)
    if not (server_id and project_id and signature):
        raise HttpError(400, f"A request must come through Neutron's proxy, which adds {', '.join(HEADERS)}.")
    accepted = (hmac.new(secret.encode(), server_id.encode(), "sha256").hexdigest() for secret in secrets)
    if not any(hmac.compare_digest(signature.encode(), right.encode()) for right in accepted):
        LOG.warning("%s sent a wrong signature. Its agent may have another shared secret.", request.remote_addr)
        raise HttpError(403, "The proxy's signature is wrong.")
    owners.belongs_to(request.env, project_id, waits_for)
    server = database.read(lambda connection: find_server(connection, server_id))
    # Check the project: any user can set a port's device_id to another user's server, and Neutron will sign that.
    if server is None or server.deleted_at is not None or server.project_id != project_id:
        raise HttpError(404, NOT_FOUND)
    return server


def _password(request: falcon.Request, server: Server, database: Database) -> str:
    if request.method != "POST":
        return database.read(lambda connection: passwords.find_password(connection, server.id))
    encrypted = read_body(request, passwords.MAX_LENGTH)
    if not ENCRYPTED.fullmatch(encrypted):
        raise HttpError(400, "Send the password encrypted with the server's public key, in base64.")
    try:
        database.write(lambda connection: passwords.store_password(connection, server.id, encrypted.decode()))
    except passwords.AlreadyStored:
        raise HttpError(409, "A password is stored already. The server's owner can clear it.") from None
    return ""


def _look_up(request: falcon.Request, server: Server, path: list[str], vendor_data: VendorData) -> str | bytes | None:
    spec = vendor_data.with_domain(server.guest_spec())
    match path:
        case ["openstack"]:
            return "\n".join(documents.VERSIONS)
        case ["openstack", documents.CONTENT, name]:
            return documents.injected_contents(spec).get(name)
        case ["openstack", version] if version in documents.VERSIONS:
            present = {*documents.files(server.id, spec, version), documents.PASSWORD}
            return "\n".join(name for name in documents.FILES_SINCE if name in present and _has(spec, version, name))
        case ["openstack", version, documents.NETWORK_DATA] if version in documents.VERSIONS:
            # As in Nova, even the versions that do not list it have it.
            return documents.files(server.id, spec)[documents.NETWORK_DATA]
        case ["openstack", version, name] if _has(spec, version, name):
            if name in (documents.VENDOR_DATA, documents.VENDOR_DATA2):
                spec = _with_vendor_data(server.id, spec, vendor_data, dynamic=name == documents.VENDOR_DATA2)
            return documents.files(server.id, spec, version).get(name)
    return ec2.look_up(spec, path[1:] if path[0] == "ec2" else path, request.get_header("X-Forwarded-For"))


def _has(spec: GuestSpec, version: str, name: str) -> bool:
    since = documents.FILES_SINCE.get(name)
    return version in documents.VERSIONS and since is not None and spec.metadata_version(version) >= since


def _with_vendor_data(server_id: str, spec: GuestSpec, vendor_data: VendorData, *, dynamic: bool) -> GuestSpec:
    try:
        return vendor_data.complete(server_id, spec, dynamic=dynamic)
    except VendorDataError as error:
        raise HttpError(503, str(error)) from None


def _render_error(request: falcon.Request, response: falcon.Response, error: HttpError) -> None:
    response.status = STATUS_OVERRIDES.get(error.status, error.status)
    response.text, response.content_type = f"{error.message}\n", TEXT
