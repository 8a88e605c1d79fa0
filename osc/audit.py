"""openstack wharfinger audit"""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from osc_lib.command import command

from wharfinger.osc import columns
from wharfinger.osc.command import Command

RESOLVE_HINT = "Resolve each guest with `openstack wharfinger guest keep|remove HOST SERVER`."
NEED_RESOLVING = {"unknown guest", "uncovered guest", "order from the future"}


class Audit(Command, command.Lister):
    """Compare servers, claims, allocations, guests, ports and volumes. Exit status 0 if they agree, and 1 if not"""

    _found: Counter[str]
    _compared: Counter[str]

    def get_parser(self, prog_name: str) -> ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument("--no-neighbours", action="store_true", help="do not ask the network and volume services")
        return parser

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[Any]]:
        findings, self._compared = [], Counter()
        for path in ["/audit"] if parsed_args.no_neighbours else ["/audit", "/audit/neighbours"]:
            marker = 0
            while marker is not None:
                page = self.client.get(path, marker=marker)
                findings += page["findings"]
                self._compared.update(page["compared"])
                marker = page["next_marker"]
        findings.sort(key=lambda found: (found["rank"], found["host"] or "", found["server_id"] or ""))
        self._found = Counter(found["kind"] for found in findings)
        rows = [
            (found["kind"], *(columns.text(found[key]) for key in ("host", "server_id", "detail")))
            for found in findings
        ]
        return ["Finding", "Host", "Server", "Detail"], rows

    def produce_output(self, parsed_args: Namespace, column_names: Sequence[str], data: Iterable[Any]) -> int:
        if self._found or parsed_args.formatter != "table":
            super().produce_output(parsed_args, column_names, data)
        nouns = ("host", "claim", "allocation", "guest", *(() if parsed_args.no_neighbours else ("port", "volume")))
        compared = ", ".join(columns.counted(self._compared[f"{noun}s"], noun) for noun in nouns)
        found = ", ".join(f"{kind} ({count})" for kind, count in self._found.items())
        summary = f"The books do not balance: {found}." if found else "The books balance."
        self.print_note(parsed_args, f"{summary} Compared {compared}.")
        if NEED_RESOLVING & self._found.keys():
            self.print_note(parsed_args, RESOLVE_HINT)
        return 0

    def run(self, parsed_args: Namespace) -> int:
        super().run(parsed_args)
        return 1 if self._found else 0
