"""A private RabbitMQ broker, with its own Erlang port mapper and cookie.

Messages are hints, so the broker keeps nothing: every start is from an empty folder and a file of definitions. That
way a broker that was killed has no damaged store to recover.
"""

import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from wharfinger.common.bus import broker_users
from wharfinger.standalone.folder import write_file
from wharfinger.standalone.layout import ADDRESS, TOP_BUS
from wharfinger.standalone.supervisor import Command, Program, find_program

PACKAGE = "rabbitmq-server"
# What distributions put on PATH is a wrapper that switches to the system's own broker account.
SCRIPT_FOLDERS = ("/usr/lib/rabbitmq/bin",)
# RabbitMQ passes its paths through a shell and through Erlang's quoting. This one is safe in both.
HOME = "/proc/self/cwd"
EXPIRY = {"message-ttl": 60_000, "expires": 3_600_000}
# The queues of the daemons on the top bus. Any other there holds notifications, which wait for their consumer.
TOP_QUEUES = "^(conductor|scheduler|reply)([._]|$)"
ERLANG_ADDRESS = "{" + ADDRESS.replace(".", ",") + "}"
# Erlang's idle threads busy-wait by default, which takes CPU time from other processes on a busy machine.
NO_SPINNING = "+sbwt none +sbwtdcpu none +sbwtdio none"
# Told to bind one address, epmd adds ::1. So it is handed its socket, the way systemd would.
EPMD_ON_STDIN = ("sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" "$@" -systemd 3<&0 </dev/null')


class Account(broker_users.BrokerUser):
    def url(self, port: int) -> str:
        return f"rabbit://{self.user}:{self.password}@{ADDRESS}:{port}/{self.vhost}"


def find_programs() -> tuple[str, str]:
    return find_program("rabbitmq-server", PACKAGE, SCRIPT_FOLDERS), find_program("epmd", PACKAGE)


class RabbitMQ:
    def __init__(
        self, home: Path, ports: Mapping[str, int], epmd_listener: socket.socket, accounts: Sequence[Account]
    ) -> None:
        """`ports` has those of `rabbitmq`, `epmd` and `erlang`."""
        self._server, self._epmd = find_programs()
        self._home = home
        self._ports = ports
        self._epmd_listener = epmd_listener
        self._accounts = accounts
        self.programs = (Program("epmd", self._epmd_command, 0), Program("rabbitmq", self._command, 0))

    def answers(self) -> bool:
        """It listens only once it has loaded its definitions."""
        with socket.socket() as probe:
            return probe.connect_ex((ADDRESS, self._ports["rabbitmq"])) == 0

    def _epmd_command(self) -> Command:
        epmd = [self._epmd, "-port", str(self._ports["epmd"])]
        usage = subprocess.run([self._epmd, "-h"], capture_output=True, check=False)
        if b"-systemd" in usage.stdout + usage.stderr:
            return Command([*EPMD_ON_STDIN, *epmd], stdin=self._epmd_listener.fileno())
        self._epmd_listener.close()
        return Command([*epmd, "-address", ADDRESS])

    def _command(self) -> Command:
        shutil.rmtree(self._home, ignore_errors=True)
        self._home.mkdir(mode=0o700, exist_ok=True)
        write_file(self._home / ".erlang.cookie", secrets.token_hex(20), 0o400)
        write_file(self._home / "plugins", "[].\n")
        write_file(self._home / "definitions.json", json.dumps(_definitions(self._accounts)))
        listener = f'{{"{ADDRESS}", {self._ports["rabbitmq"]}}}'
        settings = [
            f"{{tcp_listeners, [{listener}]}}",
            f'{{load_definitions, "{HOME}/definitions.json"}}',
            # From RabbitMQ 4.3 on, oslo.messaging's default kind of queue must be asked for.
            "{permit_deprecated_features, #{transient_nonexcl_queues => true}}",
        ]
        write_file(self._home / "rabbitmq.config", f"[{{rabbit, [{', '.join(settings)}]}}].\n")
        self.write_control_script()
        return Command([self._server], env=self._environment(), cwd=self._home)

    def write_control_script(self) -> None:
        """A `rabbitmqctl` for this broker, which `wharfinger host` needs."""
        given = self._environment()
        names = "PATH", "LANG", "HOME", "ERL_AFLAGS", "ERL_EPMD_PORT", "RABBITMQ_CONF_ENV_FILE", "RABBITMQ_NODENAME"
        control = Path(self._server).with_name("rabbitmqctl")
        command = shlex.join(["env", *(f"{name}={given[name]}" for name in names), str(control)])
        write_file(self._home / "rabbitmqctl", f'#!/bin/sh\ncd "$(dirname "$0")" && exec {command} "$@"\n', 0o700)

    def _environment(self) -> dict[str, str]:
        return {
            "PATH": os.pathsep.join(os.get_exec_path()),
            "LANG": "C.UTF-8",
            "HOME": HOME,
            "ERL_AFLAGS": f"-start_epmd false -kernel inet_dist_use_interface {ERLANG_ADDRESS}",
            "ERL_CRASH_DUMP_SECONDS": "0",
            "ERL_EPMD_PORT": str(self._ports["epmd"]),
            # With this the start script becomes the Erlang machine, instead of forking it.
            "RABBITMQ_ALLOW_INPUT": "true",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": f"-noinput {NO_SPINNING}",
            "RABBITMQ_ADVANCED_CONFIG_FILE": f"{HOME}/advanced.config",
            "RABBITMQ_CONF_ENV_FILE": f"{HOME}/rabbitmq-env.conf",
            "RABBITMQ_CONFIG_FILE": f"{HOME}/rabbitmq.config",
            "RABBITMQ_CONFIG_FILES": f"{HOME}/conf.d",
            "RABBITMQ_DIST_PORT": str(self._ports["erlang"]),
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{HOME}/plugins",
            "RABBITMQ_LOG_BASE": HOME,
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_MNESIA_BASE": f"{HOME}/store",
            "RABBITMQ_NODENAME": "wharfinger@localhost",
            # It shares the machine, so its threads are not pinned to cores.
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
        }


def _definitions(accounts: Sequence[Account]) -> dict[str, object]:
    vhosts = sorted({account.vhost for account in accounts})
    return {
        "vhosts": [{"name": vhost} for vhost in vhosts],
        **broker_users.definitions(accounts),
        # Otherwise the messages and queues of daemons that are away would pile up without end.
        "policies": [
            {
                "vhost": vhost,
                "name": "hints",
                "pattern": TOP_QUEUES if vhost == TOP_BUS else ".",
                "priority": 0,
                "definition": EXPIRY,
            }
            for vhost in vhosts
        ],
    }
