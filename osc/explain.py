"""openstack wharfinger explain"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import defaultdict
from typing import Any

from osc_lib.command import command
from osc_lib.exceptions import CommandError

from wharfinger.osc import columns
from wharfinger.osc.client import segment
from wharfinger.osc.command import Command

DRY_RUN_OPTIONS = ("image", "hint", "count", "availability_zone", "project")


class Explain(Command, command.ShowOne):
    """Say which hosts a server could go to, and what rules out the others. Nothing is changed"""

    def get_parser(self, prog_name: str) -> ArgumentParser:
        parser = super().get_parser(prog_name)
        subject = parser.add_mutually_exclusive_group(required=True)
        subject.add_argument("server", metavar="<server>", nargs="?", help="A server (name or ID)")
        subject.add_argument(
            "--flavor", metavar="<flavor>", help="Explain a new server of this flavor instead (name or ID)"
        )
        add = parser.add_argument_group("with --flavor").add_argument
        add("--image", metavar="<image>", help="The image (name or ID)")
        add("--hint", metavar="<key=value>", type=_hint, action="append", help="A scheduler hint (repeatable)")
        add("--count", metavar="<count>", type=int, help="The number of servers")
        add("--availability-zone", metavar="<zone>", help="The availability zone")
        add("--project", metavar="<project>", help="The project (name or ID; default: yours)")
        return parser

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[Any]]:
        found = (self._dry_run(parsed_args) if parsed_args.flavor else self._of_server(parsed_args))["explanation"]
        misses = columns.lines(found["nearest_misses"], lambda miss: f"{miss['host']}: {'; '.join(miss['lacks'])}")
        fields: dict[str, Any] = {}
        if server := found.get("server"):
            place = f"on {server['host']}" if server["host"] else "on no host"
            fields["server"] = columns.Formatted(server["id"], f"{server['name']} ({server['id']}), {place}")
            fields["last_failure"] = _failure(server["last_failure"], misses)
        request = {key: found[key] for key in ("purpose", "flavor", "resources", "count")}
        several = f"{found['count']} x " * (found["count"] > 1)
        needs = columns.tally(found["resources"])
        fields |= {
            "request": columns.Formatted(request, f"{found['purpose']} of {several}{found['flavor']} ({needs})"),
            "verdict": _summary(found),
            "ruled_out": columns.tally(found["ruled_out"], "\n"),
            "nearest_misses": misses,
            "ranking": columns.lines(found["ranking"], lambda rank: f"{rank['host']}: room for {rank['room_for']}"),
            "placed": columns.Formatted(
                found["placed"], "\n".join(f"{n} on {host}" for host, n in found["placed"].items())
            ),
            "unread_keys": _unread(found["unread_keys"]),
        }
        if parsed_args.formatter == "table" and not parsed_args.columns:
            fields = {name: value for name, value in fields.items() if str(value)}
        return list(fields), list(fields.values())

    def _of_server(self, arguments: Namespace) -> Any:
        if given := [name for name in DRY_RUN_OPTIONS if getattr(arguments, name) is not None]:
            raise CommandError(
                f"--{given[0].replace('_', '-')} can be used only with --flavor, not with an existing server."
            )
        return self.client.get(f"/explanations/{segment(self.names.server(arguments.server))}")

    def _dry_run(self, arguments: Namespace) -> Any:
        hints = defaultdict(list)
        for key, value in arguments.hint or ():
            hints[key].append(value)
        body = {
            "flavor_id": self.names.flavor(arguments.flavor),
            "image_id": arguments.image and self.names.image(arguments.image),
            "project_id": arguments.project and self.names.project(arguments.project),
            "count": arguments.count,
            "availability_zone": arguments.availability_zone,
            "os:scheduler_hints": {key: values if values[1:] else values[0] for key, values in hints.items()},
        }
        return self.client.post("/explanations", {name: value for name, value in body.items() if value is not None})


def _hint(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ArgumentTypeError("a hint has the form key=value")
    return key, value


def _summary(found: dict[str, Any]) -> str:
    summary = f"Suitable hosts: {found['suitable']} of {found['hosts']}."
    placed = sum(found["placed"].values())
    if found["count"] > 1 and placed:
        fit = f"Only {placed} of the" if found["refusal"] else "All"
        summary += f" {fit} {found['count']} servers fit."
        summary += f"\nFor the next server: {found['refusal']}" if found["refusal"] else ""
    return summary


def _unread(unread: dict[str, list[str]]) -> columns.Formatted:
    return columns.Formatted(unread, "\n".join(f"aggregate {name}: {', '.join(keys)}" for name, keys in unread.items()))


def _failure(failure: dict[str, str] | None, misses: columns.Formatted) -> columns.Formatted:
    if failure is None:
        return columns.text(None)
    details = "" if failure["details"] == str(misses) else failure["details"]
    return columns.Formatted(failure, f"{failure['operation']}, at {failure['at']}:\n{failure['message']}\n{details}")
