"""A host's console gate, when its machine is not as it should be."""

import contextlib
import socket

import pytest

from harness.drivers.sandbox import FakeSandbox
from wharfinger.common.consoles import Console, ConsoleGrant, hash_of, new_token
from wharfinger.compute.console_gateway import IDENTITY_FILE, ConsoleGateway
from wharfinger.drivers.base import DriverError


def test_a_taken_port_or_a_damaged_certificate_stops_only_consoles_and_only_while_it_lasts(tmp_path, caplog):
    wanted = ConsoleGrant(console=Console.SERIAL, token_hash=hash_of(new_token()), seconds=60)
    with FakeSandbox(tmp_path) as sandbox, socket.create_server(("127.0.0.1", 0)) as squatter:
        guest, conf, port = sandbox.spawn(), sandbox.driver.context.conf, squatter.getsockname()[1]
        conf.set_override("console_gate_port", port)
        conf.set_override("state_path", str(tmp_path))
        (tmp_path / IDENTITY_FILE).write_text("damaged")
        with contextlib.closing(ConsoleGateway(conf, sandbox.driver)) as gate:
            assert "console_gate_port" in caplog.text
            with pytest.raises(DriverError, match="cannot listen"):
                gate.expect(guest, wanted)
            squatter.close()
            with pytest.raises(DriverError, match="no certificate"):
                gate.expect(guest, wanted)
            (tmp_path / IDENTITY_FILE).unlink()
            assert gate.expect(guest, wanted).port == port
