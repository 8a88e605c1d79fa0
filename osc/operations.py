"""openstack wharfinger operation list, and operation show"""

from argparse import ArgumentParser, Namespace
from typing import Any

from osc_lib.command import command

from wharfinger.osc import columns
from wharfinger.osc.client import ApiError, segment
from wharfinger.osc.command import Command


class ListOperations(Command, command.Lister):
    """List the operations that are under way, oldest first, with what each waits for"""

    def get_parser(self, prog_name: str) -> ArgumentParser:
        parser = super().get_parser(prog_name)
        state = parser.add_mutually_exclusive_group()
        for word, meaning in (("failed", "failed operations"), ("all", "finished operations too")):
            text = f"List {meaning}, newest first"
            state.add_argument(f"--{word}", dest="state", action="store_const", const=word, help=text)
        parser.add_argument("--server", metavar="<server>", help="Only operations of this server (name or ID)")
        parser.add_argument("--host", metavar="<host>", help="Only operations of servers with a claim on this host")
        parser.add_argument("--older-than", metavar="<seconds>", type=int, help="Only operations at least this old")
        parser.add_argument(
            "--limit", metavar="<count>", type=int, default=100, help="At most this many (default: 100)"
        )
        return parser

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[Any]]:
        filters = {name: getattr(parsed_args, name) for name in ("state", "host", "older_than", "limit")}
        found = self.client.get(
            "/operations", server=parsed_args.server and self.names.server(parsed_args.server), **filters
        )
        if found["more"]:
            print(
                f"Only the first {len(found['operations'])} are shown. Raise --limit to see more.",
                file=self.app.stderr,
            )
        shown = {"ID": "id", "Kind": "kind", "Server": "server", "State": "state", "Step": "step", "Age": "age"}
        shown |= {"Attempts": "attempts", "Waits For": "waits_for", "Fault": "fault"}
        if parsed_args.formatter == "table" and not parsed_args.columns:
            hidden = {None: ("State", "Fault"), "failed": ("State", "Waits For")}.get(parsed_args.state, ())
            shown = {title: key for title, key in shown.items() if title not in hidden}
        rows = [[fields[key] for key in shown.values()] for fields in map(_fields, found["operations"])]
        return list(shown), rows


class ShowOperation(Command, command.ShowOne):
    """Show an operation: its step, what it waits for, and its history"""

    def get_parser(self, prog_name: str) -> ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "operation",
            metavar="<operation>",
            help="An operation's ID, or a server (name or ID) for its latest operation",
        )
        return parser

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[Any]]:
        try:
            found = self.client.get(f"/operations/{segment(parsed_args.operation)}")
        except ApiError as error:
            if error.status != 404:
                raise
            found = self.client.get(f"/operations/{segment(self.names.server(parsed_args.operation))}")
        operation = found["operation"]
        fields = _fields(operation) | {
            "hosts": columns.Formatted(operation["hosts"], ", ".join(operation["hosts"])),
            "history": columns.lines(operation["history"], _history_line),
        }
        if parsed_args.formatter == "table" and not parsed_args.columns:
            fields = {name: value for name, value in fields.items() if str(value)}
        return list(fields), list(fields.values())


def _fields(operation: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in operation.items():
        if key == "server_id":
            fields["server"] = columns.Formatted(
                {"id": value, "name": operation["server_name"]}, operation["server_name"]
            )
        elif key != "server_name":
            fields[key] = columns.text(value) if value is None or isinstance(value, str) else value
    return fields | {"age": columns.age(operation["age"])}


def _history_line(stage: dict[str, Any]) -> str:
    cause = f": {' '.join(stage['cause'].split())}" if stage["cause"] else ""
    return f"{stage['after']:+8.2f} s  {stage['step']}{cause}"
