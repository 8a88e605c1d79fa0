"""HTTPS, and the refusal of TLS settings that would protect nothing. test_real_backends.py has the rest."""

import contextlib
import socket

import pytest
import requests

from harness import until
from tests.daemons.helpers import Checked
from wharfinger.standalone.layout import ADDRESS


@pytest.mark.process
@pytest.mark.parametrize("kind", ["api", "placement"])
def test_an_api_speaks_https_whatever_other_clients_do(site, certificates, kind):
    site.cloud.configure(f"[ssl]\ncert_file = {certificates}/server-cert.pem\nkey_file = {certificates}/server-key.pem")
    site.start(kind)
    until(lambda: "has started" in site.log(kind))
    address = ADDRESS, site.plan.ports[kind]
    url = "https://{}:{}/".format(*address)
    with requests.Session() as client, contextlib.ExitStack() as stack:
        client.trust_env = False
        socket.create_connection(address).close()
        # If these shook hands in turn, the answers below would be five minutes late.
        for _ in range(30):
            stack.enter_context(socket.create_connection(address))
        with pytest.raises(requests.exceptions.SSLError):
            client.get(url, timeout=60)
        with pytest.raises(requests.ConnectionError):
            client.get(url.replace("https", "http"), timeout=60)
        client.verify = str(certificates / "ca-cert.pem")
        for _ in range(2):
            assert client.get(url + "v2.1/" * (kind == "api") + "nothing", timeout=60).status_code == 401
        links = [link["href"] for link in client.get(url, timeout=60).json()["versions"][-1]["links"]]
        assert links
        assert not [link for link in links if link.startswith("http:")]
    assert "Traceback" not in site.log(kind)


@pytest.mark.parametrize(
    ("kind", "settings", "complaint"),
    [
        ("placement", "[ssl]\nkey_file = {ours}/server-key.pem", "key_file needs cert_file"),
        ("placement", "[ssl]\ncert_file = {ours}/absent.pem", "cannot be read: No such file"),
        ("placement", "[ssl]\ncert_file = {ours}/server-cert.pem\nkey_file = {others}/server-key.pem", "its own key"),
        ("cell", "[oslo_messaging_rabbit]\nssl = true", "needs ssl_ca_file"),
        ("cell", "[oslo_messaging_rabbit]\nssl_ca_file = {ours}/ca-cert.pem", "needs ssl = true"),
        ("cell", "[oslo_messaging_rabbit]\nssl = true\nssl_ca_file = {ours}/absent.pem", "cannot be read"),
        ("cell", "[database]\nconnection = mysql://u@127.0.0.1:{port}/d?ssl=true", "add ?ssl_ca=FILE"),
        ("cell", "[database]\nconnection = mysql://u@127.0.0.1:{port}/d?ssl_cipher=HIGH", "TLS needs ssl_ca"),
    ],
)
def test_a_mistake_is_named(site, certificates, other_certificates, kind, settings, complaint):
    site.cloud.configure(settings.format(ours=certificates, others=other_certificates, port=site.plan.ports["mariadb"]))
    assert complaint in Checked(kind, site.arguments(kind)).text
