"""Clients trust the system's certificate authorities, unless a `cafile` names others."""

import ssl

import pytest

from harness.certificates import CertificateAuthority
from tests.standalone.services.test_clients import configure  # noqa: F401
from wharfinger.clients.neighbour import Neighbour
from wharfinger.common.errors import Unreachable
from wharfinger.common.http.server import serving
from wharfinger.common.service.daemon import listen_on


def test_a_neighbour_that_the_system_trusts_is_trusted(configure, tmp_path, monkeypatch):  # noqa: F811
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    for folder in (ours, theirs):
        CertificateAuthority().write_host_files(folder)
    https = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    https.load_cert_chain(ours / "server-cert.pem", ours / "server-key.pem")
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    # OpenSSL's way to move the system's store.
    monkeypatch.setenv("SSL_CERT_FILE", str(ours / "ca-cert.pem"))

    def answer(environ, start_response):
        start_response("200 OK", [("Content-Type", "application/json")])
        return [b'{"ports": []}']

    with listen_on("127.0.0.1", 0) as listener, serving(answer, listener, threads=1, https=https):
        url = f"https://127.0.0.1:{listener.getsockname()[1]}"

        def ask(**options):
            conf = configure("neutron", auth_type="none", endpoint_override=url, **options)
            return Neighbour(conf, "neutron", "v2.0").call("GET", "/ports", None)

        assert ask().json() == {"ports": []}
        with pytest.raises(Unreachable):
            ask(cafile=theirs / "ca-cert.pem")
