"""Whom HTTPS clients trust. Left to itself, `requests` trusts a list of its own, and not the system's."""

import os
import ssl


def trusted(cafile: str | None) -> str | None:
    """The configured file, or else the system's file or folder. None if the system has neither."""
    system = ssl.get_default_verify_paths()
    return cafile or os.environ.get("REQUESTS_CA_BUNDLE") or system.cafile or system.capath
