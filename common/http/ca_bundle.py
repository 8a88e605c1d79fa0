"""The CAs that HTTPS clients trust. By default `requests` uses its own list, and not the system's."""

import os
import ssl


def trusted(cafile: str | None) -> str | None:
    """The configured file, or else the system's file or directory. None if the system has neither."""
    system = ssl.get_default_verify_paths()
    return cafile or os.environ.get("REQUESTS_CA_BUNDLE") or system.cafile or system.capath
