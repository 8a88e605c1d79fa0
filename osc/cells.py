"""openstack wharfinger cell list"""

from argparse import Namespace
from typing import Any

from osc_lib.command import command

from wharfinger.osc import columns
from wharfinger.osc.command import Command

HOSTS = {
    "total": "Hosts",
    "up": "Up",
    "down": "Down",
    "disabled": "Disabled",
    "in_doubt": "In Doubt",
    "impaired": "Impaired",
}


class ListCells(Command, command.Lister):
    """List the cells, with their health"""

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[Any]]:
        rows = [
            (
                cell["name"],
                cell["health"],
                columns.age(cell["heard_ago"]),
                *(cell["hosts"][key] for key in HOSTS),
                cell["claims"],
                cell["releasing"],
                cell.get("peer_group") or "",
            )
            for cell in self.client.get("/cells")["cells"]
        ]
        return ["Name", "Health", "Last Heard", *HOSTS.values(), "Claims", "Releasing", "Peer Group"], rows
