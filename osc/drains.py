"""openstack wharfinger host drain|evacuate, and drain list|show|cancel"""

import shlex
from argparse import Namespace
from collections import Counter
from typing import Any

from osc_lib.command import command

from wharfinger.osc import columns
from wharfinger.osc.client import segment
from wharfinger.osc.command import Command
from wharfinger.osc.watch import watch

# An exit status that differs from 1 (the command failed) and 2 (usage error).
SERVERS_REMAIN = 3
COLUMNS = {
    "ID": "id",
    "Name": "name",
    "Progress": "progress",
    "Way": "way",
    "Destination": "destination",
    "Reason": "reason",
}
BAR_WIDTH = 20
DRY_RUN_LABELS = {"moved": "would move", "stuck": "would stay", "waiting": "busy"}


class _Report(Command, command.Lister):
    """Prints a row for each server, and then a summary."""

    _summary = ""
    _servers_remain = False

    def run(self, parsed_args: Namespace) -> int:
        super().run(parsed_args)
        self.print_note(parsed_args, self._summary)
        return SERVERS_REMAIN if self._servers_remain else 0

    def report(self, drain: Any, *, wait: bool) -> tuple[list[str], list[Any]]:
        if wait:
            drain = watch(self.client, "drain", drain, progress_line, self.app.stderr)
        self._summary = _summary(drain)
        self._servers_remain = drain["status"] in ("incomplete", "cancelled")
        return _table(drain["servers"])

    def report_dry_run(self, dry_run: Any) -> tuple[list[str], list[Any]]:
        servers = [server | {"progress": DRY_RUN_LABELS[server["progress"]]} for server in dry_run["servers"]]
        counts = Counter(server["progress"] for server in servers)
        tally = ", ".join(f"{counts[word]} {word}" for word in DRY_RUN_LABELS.values() if counts[word]) or "no servers"
        self._summary = f"Dry run of {dry_run['host']}: {tally}. Nothing was changed."
        self._servers_remain = bool(counts[DRY_RUN_LABELS["stuck"]])
        return _table(servers)


class _Begin(_Report):
    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("host", metavar="<host>", help="The host, as the compute service list names it")
        parser.add_argument(
            "--parallel", type=int, metavar="<count>", help="Move this many servers at once (default: 2)"
        )
        parser.add_argument("--reason", metavar="<reason>", help="The disabled reason to set on the host's service")
        peers = "Also use the peers of the host's cell, for a server that finds no host in its own"
        parser.add_argument("--cross-cell", action="store_true", default=None, help=peers)
        either = parser.add_mutually_exclusive_group()
        either.add_argument("--dry-run", action="store_true", help="Show where each server would go, and move none")
        _add_wait(either)
        return parser

    def begin(self, path: str, arguments: Namespace, *more: str) -> tuple[list[str], list[Any]]:
        given = {
            name: getattr(arguments, name) for name in ("host", "parallel", "reason", "cross_cell", "dry_run", *more)
        }
        reply = self.client.post(path, {name: value for name, value in given.items() if value is not None})
        if arguments.dry_run:
            return self.report_dry_run(reply["rehearsal"])
        return self.report(reply["drain"], wait=arguments.wait)


class DrainHost(_Begin):
    """Disable a host and move its servers away: running servers by live migration, stopped servers by cold migration"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        either = parser.add_mutually_exclusive_group()
        leave = "Leave a running server that cannot be migrated live (default)"
        either.add_argument("--live-only", action="store_true", default=None, help=leave)
        restart = "Migrate such a server cold, which restarts it"
        either.add_argument("--allow-restart", dest="live_only", action="store_false", default=None, help=restart)
        return parser

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[Any]]:
        return self.begin("/drains", parsed_args, "live_only")


class EvacuateHost(_Begin):
    """Start a dead host's servers elsewhere, with their disks. Fence the host first"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        discard = "Rebuild a server from its image if its disks cannot be kept. The data on them is lost"
        parser.add_argument("--discard-disks", action="store_true", default=None, help=discard)
        return parser

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[Any]]:
        return self.begin("/evacuations", parsed_args, "discard_disks")


class _OfOneDrain(_Report):
    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("drain", metavar="<drain>", help="A drain's ID, or a host for its latest drain")
        _add_wait(parser)
        return parser


class ShowDrain(_OfOneDrain):
    """Show the progress of each server in a drain or an evacuation"""

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[Any]]:
        return self.report(self.client.get(f"/drains/{segment(parsed_args.drain)}")["drain"], wait=parsed_args.wait)


class CancelDrain(_OfOneDrain):
    """Cancel a drain or an evacuation. Moves in progress finish, and the host stays disabled"""

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[Any]]:
        drain = self.client.post(f"/drains/{segment(parsed_args.drain)}/cancel", {})["drain"]
        table = self.report(drain, wait=parsed_args.wait)
        self._servers_remain = False
        return table


class ListDrains(Command, command.Lister):
    """List drains and evacuations, the latest first"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("--host", metavar="<host>", help="List only the drains of this host")
        return parser

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[Any]]:
        def row(drain: Any) -> list[Any]:
            counts = drain["counts"]
            facts = (drain[key] for key in ("id", "host", "kind", "status", "started_at", "finished_at"))
            return [*facts, sum(counts.values()), counts["moved"], counts["stuck"]]

        titles = ["ID", "Host", "Kind", "Status", "Started", "Finished", "Servers", "Moved", "Stuck"]
        return titles, [row(drain) for drain in self.client.get("/drains", host=parsed_args.host)["drains"]]


def progress_line(drain: Any) -> str:
    counts = drain["counts"]
    total, away, staying = sum(counts.values()), counts["moved"] + counts["gone"], counts["stuck"] + counts["skipped"]
    filled, finished = (BAR_WIDTH * count // total if total else BAR_WIDTH for count in (away, away + staying))
    bar = ("#" * filled).ljust(finished, "!").ljust(BAR_WIDTH, ".")
    others = "".join(f", {counts[name]} {name}" for name in ("moving", "waiting", "stuck", "skipped") if counts[name])
    return f"{drain['host']} [{bar}] {away} of {total} off the host{others}"


def _add_wait(parser: Any) -> None:
    parser.add_argument("--wait", action="store_true", help="Show progress until the drain has ended")


def _table(servers: Any) -> tuple[list[str], list[Any]]:
    return list(COLUMNS), [[columns.text(server[key]) for key in COLUMNS.values()] for server in servers]


def _summary(drain: Any) -> str:
    host, counts = drain["host"], drain["counts"]
    subject = f"The {drain['kind']} {drain['id']} is {drain['status']}"
    if not drain["finished_at"]:
        return f"{subject}: {progress_line(drain)}"
    staying = counts["stuck"] + counts["skipped"]
    text = f"{subject}: {counts['moved']} moved, {staying} left on {host}."
    if drain["awaiting_release"]:
        text += f" Old guests that the host has yet to remove: {drain['awaiting_release']}."
    when, flags = (", once it is repaired", "--enable --up") if drain["forced_down"] else ("", "--enable")
    enable = f"openstack compute service set {flags} {shlex.quote(host)} nova-compute"
    return f"{text} To use the host again{when}: `{enable}`."
