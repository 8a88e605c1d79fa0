"""Serving noVNC's static files."""

import mimetypes
import re
from http import HTTPStatus
from pathlib import Path

from websockets.datastructures import Headers
from websockets.http11 import Response

PAGE = "vnc_lite.html"
# No segment starts with a dot, which excludes "..". Symlinks are followed: packages use them for their libraries.
PLAIN_PATH = re.compile(r"(/[\w-][\w.-]*)+", re.ASCII)


def why_unusable(folder: Path) -> str | None:
    if (folder / PAGE).is_file():
        return None
    return f"{folder} has no {PAGE}, so browsers get no VNC console. Install noVNC, or set [console] novnc_path."


def fetch(folder: Path, path: str) -> Response:
    try:
        body = (folder / path[1:]).read_bytes() if PLAIN_PATH.fullmatch(path) else None
    except OSError:
        body = None
    if body is None:
        problem = "noVNC is not installed on this cloud's console proxy." if why_unusable(folder) else None
        return _response(HTTPStatus.NOT_FOUND, "text/plain", f"{problem or 'There is no such page.'}\n".encode())
    return _response(HTTPStatus.OK, mimetypes.guess_type(path)[0] or "application/octet-stream", body)


def _response(status: HTTPStatus, content_type: str, body: bytes) -> Response:
    headers = {
        "Content-Type": content_type,
        "Content-Length": str(len(body)),
        "Connection": "close",
        "X-Content-Type-Options": "nosniff",
        # A page's URL holds the token.
        "Referrer-Policy": "no-referrer",
    }
    return Response(status, status.phrase, Headers(headers), body)
