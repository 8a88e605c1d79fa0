"""The base class of all commands."""

from argparse import Namespace
from typing import Any

from osc_lib.command import command

from wharfinger.osc.client import Client
from wharfinger.osc.names import Names


class Command(command.Command):
    """Mix in `command.Lister` or `command.ShowOne`, after this, for `-f json` and the like."""

    @property
    def client(self) -> Client:
        manager: Any = self.app.client_manager
        client: Client = manager.wharfinger
        return client

    @property
    def names(self) -> Names:
        return Names(self.app.client_manager.sdk_connection)

    def print_note(self, arguments: Namespace, text: str) -> None:
        """Print a note for the user: to stdout with a table, and to stderr with formats that programs read."""
        for_a_person = getattr(arguments, "formatter", "table") == "table"
        print(text, file=self.app.stdout if for_a_person else self.app.stderr)
