"""openstack wharfinger capacity"""

from argparse import ArgumentParser, Namespace
from typing import Any

from osc_lib.command import command

from wharfinger.osc import columns
from wharfinger.osc.command import Command

STANDARD_CLASSES = {"VCPU": "VCPU", "MEMORY_MB": "Memory", "DISK_GB": "Disk"}


class Capacity(Command, command.Lister):
    """Show what is allocated by cell, zone and host, and how many more servers of a flavor fit"""

    def get_parser(self, prog_name: str) -> ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--by", action="append", choices=["cloud", "cell", "zone", "host"], help="Show only these rows (repeatable)"
        )
        parser.add_argument(
            "--flavor", metavar="<flavor>", help="Count how many more servers of this flavor fit (name or ID)"
        )
        return parser

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[Any]]:
        flavor_id = self.names.flavor(parsed_args.flavor) if parsed_args.flavor else None
        found = self.client.get("/capacity", by=parsed_args.by, flavor_id=flavor_id)["capacity"]
        others = any(row["resources"].keys() - STANDARD_CLASSES for row in found)
        rows = [
            (
                row["scope"],
                row["name"],
                columns.Formatted(row["hosts"], *row["hosts"])
                if row["scope"] == "host"
                else columns.tally(row["hosts"]),
                *(columns.usage(name, row["resources"].get(name)) for name in STANDARD_CLASSES),
                *[_others(row["resources"])] * others,
                *[row["fits"]] * bool(flavor_id),
            )
            for row in found
        ]
        return [
            "Scope",
            "Name",
            "Hosts",
            *STANDARD_CLASSES.values(),
            *["Other"] * others,
            *["More Fit"] * bool(flavor_id),
        ], rows


def _others(resources: dict[str, dict[str, int]]) -> columns.Formatted:
    others = {name: amounts for name, amounts in resources.items() if name not in STANDARD_CLASSES}
    return columns.Formatted(others, "\n".join(f"{columns.usage(*item)} {item[0]}" for item in others.items()))
