"""WinRM's envelopes, on loopback and over TLS. What they carry goes unread to and from pwsh's own remoting server."""

import base64
import contextlib
import http.server
import queue
import ssl
import subprocess
import threading
import xml.etree.ElementTree as ET

import spnego
from spnego.exceptions import SpnegoError

from harness.machine import environment
from tests.hyperv import powershell

POOL = "00000000-0000-0000-0000-000000000000"
NAMESPACES = (
    'xmlns:s="http://www.w3.org/2003/05/soap-envelope" xmlns:a="http://schemas.xmlsoap.org/ws/2004/08/addressing" '
    'xmlns:x="http://schemas.xmlsoap.org/ws/2004/09/transfer" xmlns:w="http://schemas.dmtf.org/wbem/wsman/1/wsman.xsd" '
    'xmlns:r="http://schemas.microsoft.com/wbem/wsman/1/windows/shell"'
)
# Windows Server's default MaxEnvelopeSizekb.
LARGEST_ENVELOPE = 500 * 1024


class Shell:
    def __init__(self, machine):
        variables = environment(**powershell.variables(), STAND_IN_HOST=str(machine.folder))
        command = [powershell.program(), "-NoLogo", "-NoProfile", "-ServerMode"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables)
        self._data, self._acknowledgements = queue.Queue(), queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, kind, pipeline, data=""):
        stream = " Stream='Default'" * (kind == "Data")
        self._process.stdin.write(f"<{kind}{stream} PSGuid='{pipeline.lower()}'>{data}</{kind}>\n".encode())
        self._process.stdin.flush()
        self._acknowledgements.get(timeout=120)

    def receive(self):
        return self._data.get(timeout=120)

    def close(self):
        with self._process:
            self._process.kill()

    def _read(self):
        with contextlib.suppress(ValueError):
            for line in self._process.stdout:
                packet = ET.fromstring(line)
                (self._data if packet.tag == "Data" else self._acknowledgements).put(packet.text)


class WinRm(http.server.ThreadingHTTPServer):
    """`keys` is a folder that a CertificateAuthority has filled. It logs in the users of the file NTLM_USER_FILE."""

    def __init__(self, machine, keys):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.machine, self.shells, self.requests = machine, {}, 0
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(keys / "server-cert.pem", keys / "server-key.pem")
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.end_shells()
        self.server_close()

    def end_shells(self):
        while self.shells:
            self.shells.popitem()[1].close()

    def answer(self, request):
        action = request.findtext(".//{*}Action").rpartition("/")[2]
        if action == "Create":
            name = request.find(".//{*}Shell").get("ShellId")
            self.shells[name] = Shell(self.machine)
            self.shells[name].send("Data", POOL, request.findtext(".//{*}creationXml"))
            selector = f'<w:SelectorSet><w:Selector Name="ShellId">{name}</w:Selector></w:SelectorSet>'
            return f"<x:ResourceCreated><a:ReferenceParameters>{selector}</a:ReferenceParameters></x:ResourceCreated>"
        shell = self.shells[name := request.findtext(".//{*}Selector")]
        pipeline = next((each.get("CommandId") for each in request.iter() if each.get("CommandId")), POOL)
        match action:
            case "Command":
                shell.send("Command", pipeline)
                shell.send("Data", pipeline, request.findtext(".//{*}Arguments"))
                return f"<r:CommandResponse><r:CommandId>{pipeline}</r:CommandId></r:CommandResponse>"
            case "Send":
                shell.send("Data", pipeline, request.findtext(".//{*}Stream"))
            case "Receive":
                return f'<r:ReceiveResponse><r:Stream Name="stdout">{shell.receive()}</r:Stream></r:ReceiveResponse>'
            case "Signal":
                shell.send("Close", pipeline)
            case "Delete":
                self.shells.pop(name).close()
        return ""


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    login = None

    def do_POST(self):
        self.server.requests += 1
        body = self.rfile.read(int(self.headers["Content-Length"]))
        challenge = self._log_in()
        if not (self.login and self.login.complete):
            return self._reply(401, "", challenge)
        if len(body) > LARGEST_ENVELOPE:
            return self._reply(413, "", challenge)
        request = ET.fromstring(body)
        header = f"<s:Header><a:RelatesTo>{request.findtext('.//{*}MessageID')}</a:RelatesTo></s:Header>"
        try:
            status, answer = 200, self.server.answer(request)
        except KeyError:
            status, answer = 500, "<s:Fault><s:Reason><s:Text>There is no such shell.</s:Text></s:Reason></s:Fault>"
        return self._reply(
            status, f"<s:Envelope {NAMESPACES}>{header}<s:Body>{answer}</s:Body></s:Envelope>", challenge
        )

    def log_message(self, *arguments):
        pass

    def _log_in(self):
        """A login holds for its connection."""
        if token := self.headers.get("Authorization"):
            self.login = self.login or spnego.server(options=spnego.NegotiateOptions.use_negotiate)
            try:
                return self.login.step(base64.b64decode(token.split()[1])) or b""
            except SpnegoError:
                self.login = None
        return b""

    def _reply(self, status, text, challenge):
        self.send_response(status)
        if challenge or status == 401:
            self.send_header("WWW-Authenticate", f"Negotiate {base64.b64encode(challenge).decode()}".strip())
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())
