"""Stubs of Glance, with one image, and of Neutron and Cinder, with nothing. They use as little CPU time as possible.

A new image, such as a snapshot, is active at once and has no data. The argument is the port.
This runs in the peer's environment.
"""

import json
import sys
import urllib.parse
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

IMAGE_BYTES = 1024
IMAGE = {
    "id": "11111111-1111-4111-8111-111111111111",
    "name": "fake",
    "status": "active",
    "visibility": "public",
    "disk_format": "raw",
    "container_format": "bare",
    "size": IMAGE_BYTES,
    "min_disk": 0,
    "min_ram": 0,
    "owner": None,
    "checksum": None,
    "tags": [],
    "created_at": "2020-01-01T00:00:00Z",
    "updated_at": "2020-01-01T00:00:00Z",
}
# With the name of each one's items in errors.
NEUTRON_COLLECTIONS = {
    "extensions": "Extension",
    "floatingips": "FloatingIP",
    "networks": "Network",
    "ports": "Port",
    "security-groups": "SecurityGroup",
    "security-group-rules": "SecurityGroupRule",
    "subnets": "Subnet",
}


def _not_found(path: str) -> bytes:
    """Neutron's client chooses its exception by the error's type."""
    kind = NEUTRON_COLLECTIONS.get(path.removeprefix("/v2.0/").partition("/")[0])
    error = {"NeutronError": {"type": f"{kind}NotFound", "message": "", "detail": ""}} if kind else {}
    return json.dumps(error).encode()


def main(port: int) -> None:
    links = [{"rel": "self", "href": f"http://127.0.0.1:{port}/v2/"}]
    documents: dict[str, object] = {
        "": {"versions": [{"id": "v2.0", "status": "CURRENT", "links": links}]},
        "/v2/images": {"images": [IMAGE]},
        f"/v2/images/{IMAGE['id']}": IMAGE,
        "/v2/schemas/image": {"name": "image", "properties": {key: {} for key in IMAGE}},
        "/v2/schemas/member": {"name": "member", "properties": {}},
        **{f"/v2.0/{name}": {name.replace("-", "_"): []} for name in NEUTRON_COLLECTIONS},
        **{f"/v3/{name}/detail": {name: []} for name in ("snapshots", "volumes")},
    }

    class Handler(BaseHTTPRequestHandler):
        # Keep connections open, and send each response at once, in one packet.
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True
        wbufsize = -1

        def do_GET(self) -> None:
            url = urllib.parse.urlsplit(self.path)
            path, query = url.path.rstrip("/"), urllib.parse.parse_qsl(url.query, keep_blank_values=True)
            document = {"quota": {"port": -1}} if path.startswith("/v2.0/quotas/") else documents.get(path)
            filters = [(name, value) for name, value in query if name in ("name", "status")]
            if path == "/v2/images" and any(value != IMAGE[name] for name, value in filters):
                document = {"images": []}
            self._reply(200 if document else 404, json.dumps(document).encode() if document else _not_found(path))

        def do_POST(self) -> None:
            given = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == "/v2/images":
                image = IMAGE | given | {"id": str(uuid.uuid4())}
                documents[f"/v2/images/{image['id']}"] = image
                self._reply(201, json.dumps(image).encode())
            elif "/members" in self.path:
                # An admin's snapshot is shared between the server's project and the admin's.
                self._reply(200, b"{}")
            else:
                self._reply(404, _not_found(self.path))

        def do_PUT(self) -> None:
            self.do_POST()

        def do_DELETE(self) -> None:
            if documents.pop(self.path, None):
                self._reply(204, b"")
            else:
                self._reply(404, _not_found(self.path))

        def _reply(self, status: int, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            if code not in (200, 201, 204):
                super().log_request(code, size)

    ThreadingHTTPServer.request_queue_size = 256
    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    main(int(sys.argv[1]))
