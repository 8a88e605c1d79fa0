"""openstack wharfinger cell list"""

from argparse import Namespace
from typing import Any

from osc_lib.command import command

from wharfinger.osc.command import Command


class ListCells(Command, command.Lister):
    """List the cells, with their health"""

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[Any]]:
        return ["Name", "Hosts"], [(cell["name"], cell["hosts"]) for cell in self.client.get("/cells")["cells"]]
