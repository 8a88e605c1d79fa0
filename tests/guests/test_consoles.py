"""Remote consoles of fake guests: the API, the proxy and the host's gate, and whom each turns away."""

import contextlib
import http.client
import os
import resource
import socket
import ssl

import msgspec
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.frames import CloseCode

from harness import Client, free_ports, script, until
from harness.certificates import CertificateAuthority
from harness.machine import spawn
from harness.waiting import TIMEOUT
from tests.api.helpers import refusal
from tests.daemons.helpers import Scrape
from tests.guests.helpers import ask_console, console_url, open_console, read_until, status_of, token_in, why_closed
from tests.scenarios import moves, steps
from wharfinger.api.console.proxy import MAX_HANDSHAKES
from wharfinger.apidb.schema.tables import nodes
from wharfinger.apidb.servers.console_tokens import GRANTS, console_tokens
from wharfinger.common.consoles import ADMITTED, hash_of, new_token
from wharfinger.compute.console_gateway import MAX_SESSIONS, MAX_TOKENS

GONE = "The server has moved or is deleted."


@pytest.fixture(scope="module")
def cloud(start_module_cloud, tmp_path_factory):
    root = tmp_path_factory.mktemp("web")
    (root / "novnc" / "core").mkdir(parents=True)
    for name in ("outside", "novnc/.hidden", "novnc/vnc_lite.html", "novnc/core/rfb.js"):
        (root / name).write_text(name)
    cloud = start_module_cloud(
        config="[DEFAULT]\ndebug = true\ndefault_log_levels = websockets=DEBUG\nreclaim_instance_interval = 3600\n"
        f"[console]\nnovnc_path = {root}/novnc\nallowed_origins = Dashboard.example.org\n"
    )
    yield cloud
    assert "Traceback" not in cloud.logs()


@pytest.fixture(scope="module")
def server_id(cloud):
    return cloud.demo.boot()["id"]


@pytest.fixture
def url(cloud, server_id):
    return console_url(cloud.demo, server_id)


@pytest.fixture
def database(cloud):
    with contextlib.closing(cloud.api_database()) as database:
        yield database


def echoes(console):
    console.send(b"ping")
    return read_until(console, b"ping")


def test_bytes_go_both_ways_to_the_right_guest(cloud, server_id, url):
    with open_console(url, subprotocols=["base64", "binary"]) as console:
        assert console.subprotocol == "binary"
        assert read_until(console, b"\n") == f"Fake guest {server_id}\r\n".encode()
        noise = os.urandom(300_000)
        console.send(noise)
        console.send("the énd")
        assert read_until(console, "the énd".encode()) == noise + "the énd".encode()
        assert Scrape(cloud.ports["console-monitoring"])("console_sessions") == 1
    until(lambda: Scrape(cloud.ports["console-monitoring"])("console_sessions") == 0)


def test_the_openstack_command_and_the_old_actions_give_urls_that_work(cloud, server_id):
    urls = [(cloud.openstack_json("console", "url", "show", server_id, cloud="wharfinger-demo")["url"], b"RFB 003")]
    for action, kind, greeting in (
        ("os-getVNCConsole", "novnc", b"RFB 003"),
        ("os-getSerialConsole", "serial", b"Fake"),
    ):
        path, body = f"/servers/{server_id}/action", {action: {"type": kind}}
        urls.append((cloud.demo.compute.post(path, body, version="2.5", expect=200).json()["console"]["url"], greeting))
        refusal(cloud.demo.compute.post(path, body, version="2.6"), 404)
    for url, greeting in urls:
        with open_console(url) as console:
            assert console.recv(TIMEOUT).startswith(greeting)


@pytest.mark.parametrize("wanted", ["spice spice-html5", "vnc xvpvnc", "vnc serial", "mks webmks"])
def test_another_kind_of_console_is_refused(cloud, server_id, wanted):
    body = {"remote_console": dict(zip(("protocol", "type"), wanted.split(), strict=True))}
    assert "Unavailable" in refusal(cloud.demo.compute.post(f"/servers/{server_id}/remote-consoles", body), 400)


def test_a_driver_without_consoles_is_named(cloud, server_id, database):
    (abilities,) = set(database.read(lambda connection: [row.abilities for row in connection.execute(nodes.select())]))
    database.write(lambda connection: connection.execute(nodes.update().values(abilities=())))
    reply = ask_console(cloud.demo, server_id)
    database.write(lambda connection: connection.execute(nodes.update().values(abilities=abilities)))
    assert "cannot open a remote console" in refusal(reply, 400)


def test_a_guest_must_run_and_a_lock_is_no_obstacle(cloud):
    with cloud.hosts["host1"].switched("hold/spawn"):
        server_id = cloud.admin.create(host="host1")
        assert "not ready" in refusal(ask_console(cloud.admin, server_id), 409)
    url = console_url(cloud.admin, cloud.admin.wait_for(server_id, "ACTIVE")["id"])
    steps.stop(cloud, server_id)
    assert "power_state stopped" in refusal(ask_console(cloud.admin, server_id), 409)
    with open_console(url) as console:
        assert "did not open" in why_closed(console)
    locked = cloud.demo.boot()["id"]
    cloud.demo.act(locked, "lock")
    ask_console(cloud.demo, locked, expect=200)


def test_a_page_of_another_site_is_turned_away(cloud, url):
    welcome = (None, f"http://127.0.0.1:{cloud.ports['console']}", "https://dashboard.example.org:8443")
    others = ("http://example.org", "http://127.0.0.1.example.org", "http://127.0.0.1@example.org", "null", "http://[")
    others += ("", "http://", "ftp://127.0.0.1", "https://dashboard.example.org.example.net")
    assert {origin: status_of(url, origin=origin) for origin in (*welcome, *others)} == {
        **dict.fromkeys(welcome, 101),
        **dict.fromkeys(others, 403),
    }


def test_only_the_token_itself_opens_a_console(url):
    token = token_in(url)
    for wrong in ("", new_token(), hash_of(token), token[:-1], token.upper(), f"{token}%0a", "%ff%00"):
        assert status_of(url.replace(token, wrong)) == 403


def test_an_admin_can_look_a_token_up(cloud, server_id, url):
    path, host = f"/os-console-auth-tokens/{token_in(url)}", steps.host_of(cloud, server_id)
    place = {"host": "127.0.0.1", "port": cloud.ports[f"{host}-consoles"], "internal_access_path": None}
    assert cloud.admin.compute.read(path) == {"console": {"instance_uuid": server_id, **place}}
    refusal(cloud.admin.compute.get(path, version="2.30"), 400)
    refusal(cloud.admin.compute.get(f"/os-console-auth-tokens/{new_token()}"), 404)
    refusal(cloud.demo.compute.get(path), 403)


def test_no_file_of_the_cloud_has_a_token(cloud, server_id, url):
    token, page = token_in(url), console_url(cloud.demo, server_id, "vnc")
    with open_console(url) as console:
        console.send(b"typed-in-secret\n")
        read_until(console, b"typed-in-secret")
    Client("").get(page, expect=200)
    assert status_of(url, origin="http://example.org") == 403
    for path in (f"/os-console-auth-tokens/{token}", f"/os-console-auth-tokens/{token}/x"):
        cloud.admin.compute.get(path)
    until(lambda: "/os-console-auth-tokens/***/x" in cloud.logs())
    stored = b"".join(path.read_bytes() for path in cloud.dir.rglob("*") if path.is_file())
    assert hash_of(token).encode() in stored
    assert not [secret for secret in (token, token_in(page), "typed-in-secret") if secret.encode() in stored]


def test_a_move_or_a_deletion_ends_tokens_and_sessions(cloud, url):
    endings = (
        lambda server_id: moves.live_migrate(cloud, server_id),
        lambda server_id: moves.shelve(cloud, server_id),
        lambda server_id: cloud.admin.compute.delete(f"/servers/{server_id}", expect=204),
        lambda server_id: cloud.admin.act(server_id, "forceDelete"),
    )
    server_ids = [cloud.admin.boot()["id"] for _ in endings]
    urls = [console_url(cloud.admin, server_id) for server_id in server_ids]
    with contextlib.ExitStack() as stack:
        bystander, *consoles = (stack.enter_context(open_console(each)) for each in (url, *urls))
        assert all(map(echoes, consoles))
        for end, server_id in zip(endings, server_ids, strict=True):
            end(server_id)
        assert [why_closed(console) for console in consoles] == [GONE] * len(endings)
        assert echoes(bystander)
    assert {status_of(each) for each in urls} == {403}
    with open_console(console_url(cloud.admin, cloud.admin.wait_for(server_ids[0], "ACTIVE")["id"])) as console:
        assert echoes(console)


def at_the_gate(port, line):
    """The first byte that a host gives to somebody who reaches it without the proxy."""
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with context.wrap_socket(socket.create_connection(("127.0.0.1", port), TIMEOUT)) as connection:
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            connection.sendall(line + b"\n")
            return connection.recv(1)
        return b""


def test_a_host_opens_nothing_without_the_token(cloud, server_id, url):
    port, token = cloud.ports[f"{steps.host_of(cloud, server_id)}-consoles"], token_in(url)
    assert at_the_gate(port, token.encode()) == ADMITTED
    for wrong in (b"", new_token().encode(), hash_of(token).encode(), b"\xff\x00", b"x" * 100_000):
        assert at_the_gate(port, wrong) == b""


def test_the_token_is_not_shown_to_a_host_with_another_certificate(cloud, url, database):
    (grant,) = database.read(lambda connection: GRANTS.having(connection, "id", [hash_of(token_in(url))]))
    change = console_tokens.update().where(console_tokens.c.id == grant.id)
    gate = msgspec.structs.replace(grant.gate, fingerprint="0" * 64)
    database.write(lambda connection: connection.execute(change.values(gate=gate)))
    with open_console(url) as console:
        assert "did not open" in why_closed(console)
    assert "has another certificate" in cloud.logs()


def test_a_guest_has_only_so_many_sessions(cloud):
    url = console_url(cloud.demo, cloud.demo.boot()["id"])
    with contextlib.ExitStack() as stack:
        assert all(echoes(stack.enter_context(open_console(url))) for _ in range(MAX_SESSIONS))
        assert "did not open" in why_closed(stack.enter_context(open_console(url)))

    def reopens():
        with open_console(url) as console, contextlib.suppress(ConnectionClosed):
            return echoes(console)

    until(reopens)


def test_a_guests_oldest_token_makes_way_and_no_other_guests_does(cloud, url):
    server_id = cloud.demo.boot()["id"]
    oldest, second, *_ = (console_url(cloud.demo, server_id) for _ in range(MAX_TOKENS + 1))
    with open_console(oldest) as console:
        assert "did not open" in why_closed(console)
    for each in (second, url):
        with open_console(each) as console:
            assert echoes(console)


def test_it_serves_novnc_and_nothing_beside_it(cloud):
    def fetch(path):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", cloud.ports["console"], TIMEOUT)) as connection:
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.headers.get_content_type(), reply.read()

    assert fetch("/vnc_lite.html?path=x") == (200, "text/html", b"novnc/vnc_lite.html")
    assert fetch("/core/rfb.js") == (200, "text/javascript", b"novnc/core/rfb.js")
    outside = cloud.config_file("console")
    for path in ("/../outside", "/core/../../outside", "/%2e%2e/outside", f"/{outside}", "/.hidden", "/core", "/"):
        assert fetch(path)[0] == 404, path
    assert fetch(f"/{'x' * 5000}")[0] == 404


def test_a_token_expires_and_may_take_its_session_along(start_cloud):
    config = "[consoleauth]\ntoken_ttl = 2\nenforce_session_timeout = true\n[vnc]\nenabled = false\n"
    cloud = start_cloud("--hosts", 1, config=config)
    server_id = cloud.demo.boot()["id"]
    assert "Unavailable" in refusal(ask_console(cloud.demo, server_id, "vnc"), 400)

    def lasts_until_it_expires():
        """On a busy machine, a token may expire before it is used."""
        url = console_url(cloud.demo, server_id)
        with contextlib.suppress(InvalidStatus), open_console(url) as console:
            return why_closed(console) == "The token has expired." and url

    url = until(lasts_until_it_expires)
    assert status_of(url) == 403
    assert at_the_gate(cloud.ports["host1-consoles"], token_in(url).encode()) == b""
    newest = token_in(console_url(cloud.demo, server_id))
    with contextlib.closing(cloud.api_database()) as database:
        assert [grant.id for grant in database.read(lambda each: GRANTS.read(each, GRANTS.select))] == [hash_of(newest)]


def test_a_proxy_with_https_turns_away_a_page_without(cloud, url, tmp_path):
    CertificateAuthority().write_host_files(tls := tmp_path / "tls")
    trusting = ssl.create_default_context(cafile=tls / "ca-cert.pem")
    trusting.verify_flags &= ~ssl.VERIFY_X509_STRICT
    with free_ports() as port:
        (tmp_path / "more.conf").write_text(
            f"[console]\nlisten_port = {port}\n[monitoring]\nport = 0\n"
            f"[ssl]\ncert_file = {tls}/server-cert.pem\nkey_file = {tls}/server-key.pem\n"
        )
        files, log = ("--config-file", cloud.config_file("console"), "--config-dir", tmp_path), tmp_path / "log"
        with spawn([script("wharfinger-console"), *files], log) as proxy, contextlib.ExitStack() as stack:
            stack.callback(proxy.terminate)
            until(lambda: "has started" in log.read_text())
            secure = f"wss://127.0.0.1:{port}/?token={token_in(url)}"
            assert status_of(secure, ssl=trusting, origin="http://127.0.0.1") == 403
            with open_console(secure, ssl=trusting, origin="https://127.0.0.1") as console:
                assert echoes(console)
                proxy.terminate()
                why_closed(console)
    assert (proxy.returncode, console.close_code) == (0, CloseCode.GOING_AWAY)
    assert "Traceback" not in log.read_text()


def test_slow_clients_keep_nobody_from_a_console_and_hold_little_memory(cloud, url):
    address = "127.0.0.1", cloud.ports["console"]
    with contextlib.ExitStack() as stack:
        for sent in [b"", b"GET / HTTP/1.1\r\nHo", b"GET /vnc_lite.html HTTP/1.1\r\n\r\n"] * 60:
            stack.enter_context(socket.create_connection(address)).sendall(sent)
        with open_console(url) as console:
            assert echoes(console)
    with socket.create_connection(address, TIMEOUT) as client:
        with contextlib.suppress(ConnectionError):
            client.sendall(b"GET /vnc_lite.html HTTP/1.1\r\n" + (b"A: " + b"a" * 8000 + b"\r\n") * 100 + b"\r\n")
        with pytest.raises(ConnectionError):
            http.client.HTTPResponse(client).begin()


def test_past_the_limit_of_handshakes_the_oldest_goes_and_consoles_stay(cloud, url):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    address = "127.0.0.1", cloud.ports["console"]
    with open_console(url) as console, contextlib.ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(address, TIMEOUT)) for _ in range(MAX_HANDSHAKES + 50)]
        with open_console(url) as later:
            assert echoes(later)
        assert echoes(console)
        with contextlib.suppress(ConnectionError):
            clients[0].sendall(b"GET /vnc_lite.html HTTP/1.1\r\n\r\n")
            assert clients[0].recv(1) == b""
