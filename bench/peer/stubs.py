"""Stubs of Glance, with one image, and of Neutron, with nothing. They cost the peer as little CPU time as possible.

The argument is the port. This runs in the peer's environment.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

IMAGE = {
    "id": "11111111-1111-4111-8111-111111111111",
    "name": "fake",
    "status": "active",
    "visibility": "public",
    "disk_format": "raw",
    "container_format": "bare",
    "size": 1024,
    "min_disk": 0,
    "min_ram": 0,
    "owner": None,
    "checksum": None,
    "tags": [],
    "created_at": "2020-01-01T00:00:00Z",
    "updated_at": "2020-01-01T00:00:00Z",
}
NEUTRON_COLLECTIONS = ("extensions", "floatingips", "networks", "ports", "security-groups", "subnets")


def main(port: int) -> None:
    links = [{"rel": "self", "href": f"http://127.0.0.1:{port}/v2/"}]
    documents: dict[str, object] = {
        "": {"versions": [{"id": "v2.0", "status": "CURRENT", "links": links}]},
        "/v2/images": {"images": [IMAGE]},
        f"/v2/images/{IMAGE['id']}": IMAGE,
        "/v2/schemas/image": {"name": "image", "properties": {key: {} for key in IMAGE}},
        **{f"/v2.0/{name}": {name.replace("-", "_"): []} for name in NEUTRON_COLLECTIONS},
    }

    class Handler(BaseHTTPRequestHandler):
        # Keep connections open, and send each response at once, in one packet.
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True
        wbufsize = -1

        def do_GET(self) -> None:
            document = documents.get(self.path.partition("?")[0].rstrip("/"))
            body = json.dumps(document or {}).encode()
            self.send_response(200 if document else 404)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            if code != 200:
                super().log_request(code, size)

    ThreadingHTTPServer.request_queue_size = 256
    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    main(int(sys.argv[1]))
