"""Managing hosts' users on a cell's broker, through the operator's `rabbitmqctl`.

No daemon needs an administrator's login for the broker, so none is stored. Every argument is a plain word, and the rest
goes through standard input, so the command also works through `ssh`, and no secret shows in the process list.
"""

import json
import re
import shlex
import subprocess

from wharfinger.common.bus import broker_users
from wharfinger.common.bus.broker_users import BrokerUser
from wharfinger.common.errors import SetupError

TIMEOUT_SECONDS = 60
HINT = "Give --rabbitmqctl a command that manages the cell's broker, such as 'ssh rabbit1 sudo rabbitmqctl'."


class Rabbitmqctl:
    def __init__(self, command: str) -> None:
        try:
            self._command = shlex.split(command)
        except ValueError as error:
            raise SetupError(f"--rabbitmqctl: {error}.") from None

    def users(self) -> set[str]:
        return _first_column(self._run("list_users", "--silent"))

    def users_of(self, vhost: str) -> set[str]:
        """Those with permissions on the vhost."""
        if re.fullmatch(r"[\w/][\w/.-]*", vhost, re.ASCII):
            return _first_column(self._run("list_permissions", "--silent", "--vhost", vhost))
        # A remote shell would interpret any other name. This answer is much longer.
        permissions = json.loads(self._run("export_definitions", "-", "--silent"))["permissions"]
        return {item["user"] for item in permissions if item["vhost"] == vhost}

    def add(self, user: BrokerUser) -> None:
        self._run("import_definitions", text=json.dumps(broker_users.definitions([user])))

    def delete(self, user: str) -> None:
        """This also closes the user's connections, which a change of its password would not."""
        self._run("delete_user", user)

    def _run(self, *arguments: str, text: str = "") -> str:
        command = [*self._command, *arguments]
        try:
            done = subprocess.run(
                command,
                input=text,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=TIMEOUT_SECONDS,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise SetupError(f"Cannot run {command[0]}: {error}. {HINT}") from None
        if done.returncode:
            said = " ".join((done.stderr or done.stdout).split())[:300]
            raise SetupError(f"`{shlex.join(command)}` failed: {said} {HINT}")
        return done.stdout


def _first_column(listing: str) -> set[str]:
    return {line.partition("\t")[0] for line in listing.splitlines()}
