"""openstack wharfinger host list"""

from argparse import Namespace
from typing import Any

from osc_lib.cli.format_columns import ListColumn
from osc_lib.command import command

from wharfinger.osc.command import Command


class ListHosts(Command, command.Lister):
    """List each host's release, the orders that it may refuse until it is upgraded, and its problem"""

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[Any]]:
        hosts = self.client.get("/hosts")["hosts"]
        rows = [
            (host["name"], host["cell"], host["release"], ListColumn(host["behind_on"]), host["problem"] or "")
            for host in hosts
        ]
        return ["Name", "Cell", "Release", "Behind On", "Problem"], rows
